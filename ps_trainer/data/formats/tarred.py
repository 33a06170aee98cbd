"""The tar files that lie beside a manifest of NeMo's or Lhotse's, and hold its clips."""

from functools import lru_cache

from ps_trainer.data import archives
from ps_trainer.data.rows import absolute
from ps_trainer.storage.paths import Location

_REMEMBERED_SHARDS = 4096  # a manifest that was shuffled goes back and forth between them


class TarredClips:
    def __init__(self) -> None:
        self._listed = lru_cache(_REMEMBERED_SHARDS)(_by_stem)

    def find(self, archive: Location, stem: str) -> str | None:
        """By its name without the suffix, which changes where a clip was converted on its way in."""
        member = self._listed(archive).get(stem)
        return member.path_in(absolute(archive)) if member else None


def _by_stem(archive: Location) -> dict[str, archives.TarMember]:
    with archives.opened(archive) as file:
        members = archives.tar_members(archive, file)
        return {each.name.rpartition(".")[0]: each for each in members if not each.name.endswith(".json")}
