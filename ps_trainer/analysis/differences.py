"""Aligning what was said with what was heard."""

from collections.abc import Iterator, Sequence

from rapidfuzz.distance import Levenshtein

from ps_trainer.data.transcripts import is_wide


def aligned(reference: str, hypothesis: str) -> list[tuple[str, str]]:
    """Pairs of aligned pieces, which differ where there is an error. A script without spaces goes by character."""
    space = "" if " " not in reference and any(map(is_wide, reference)) else " "
    said, heard = ([word + space for word in each.split()] if space else list(each) for each in (reference, hypothesis))
    return [
        ("".join(said[block.src_start : block.src_end]), "".join(heard[block.dest_start : block.dest_end]))
        for block in Levenshtein.opcodes(said, heard)
    ]


def marked(reference: str, hypothesis: str) -> str:
    """As `git diff --word-diff` marks them: turn [-left-]{+lift+} now."""
    pieces = []
    for said, heard in aligned(reference, hypothesis):
        change = f"[-{said.strip()}-]" * bool(said) + f"{{+{heard.strip()}+}}" * bool(heard)
        pieces.append(said if said == heard else change + " " * (said or heard).endswith(" "))
    return "".join(pieces).strip()


def edits(said: Sequence[str], heard: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each error, as what was said and what was heard. One is empty for a deletion or an insertion."""
    for edit in Levenshtein.editops(said, heard):
        yield "" if edit.tag == "insert" else said[edit.src_pos], "" if edit.tag == "delete" else heard[edit.dest_pos]
