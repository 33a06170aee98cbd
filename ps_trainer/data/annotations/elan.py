"""ELAN's .eaf files. pympi writes them. It reads only from a disk, and refuses files that lack optional attributes."""

import mimetypes
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ps_trainer.data.annotations.document import Annotation, Document, Link, Tier, lines_of
from ps_trainer.data.timed_text import Transcript
from ps_trainer.errors import BadInput
from ps_trainer.storage.paths import Location, is_url

_ID = re.compile(r"""\bANNOTATION_ID\s*=\s*["']([^"']*)""")
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _Place(NamedTuple):
    """Annotations with no time of their own share a span, and are joined in their order."""

    span: tuple[int, int]  # milliseconds
    order: tuple[int, ...]


def read(path: Location) -> Document:
    lines = lines_of(path)
    text = "".join(lines)
    blank_lines = text[: len(text) - len(text := text.lstrip())].count("\n")
    try:
        root = ElementTree.fromstring(text)
        if root.tag != "ANNOTATION_DOCUMENT":
            raise BadInput(f"{path} is XML, but not ELAN's. Save it from ELAN as an .eaf file.")
        line_of = {name: number for number, line in enumerate(lines, 1) for name in _ID.findall(line)}
        return Document(list(_tiers(root, line_of)), tuple(map(_link, root.iterfind("HEADER/MEDIA_DESCRIPTOR"))))
    except ElementTree.ParseError as error:
        place, cause = f"{path}, line {error.position[0] + blank_lines}", str(error).partition(":")[0]
        raise BadInput(f"{place}: this is not whole XML ({cause}). Save it from ELAN again.") from None
    except ValueError:
        raise BadInput(f"{path} has a time that is not in whole milliseconds. Save it from ELAN again.") from None


def written(transcript: Transcript, folder: Location) -> str:
    """For a file in that folder, from where it links to the recording."""
    import pympi.Elan

    document = pympi.Elan.Eaf(author="ps-trainer")
    document.remove_tier("default")
    document.properties.clear()
    document.header.update(MEDIA_FILE="", TIME_UNITS="milliseconds")
    url, relative = transcript.audio, None
    if not is_url(url):
        recording = Path(url).absolute()
        url = recording.as_uri()
        if isinstance(folder, Path):
            relative = quote(os.fsencode(os.path.relpath(recording.parent.resolve(), folder.resolve())))
            relative += f"/{quote(os.fsencode(recording.name))}"
    kind = mimetypes.guess_type(transcript.audio)[0] or "audio/*"
    document.add_linked_file(url, relative, kind if kind == "audio/x-wav" or "video" in kind else "audio/*")
    # Independent tiers, so that a boundary or a text can be corrected on one without the others.
    for name, intervals in transcript.tiers().items():
        document.add_tier(name)
        for start, end, text in intervals:
            document.add_annotation(name, round(1000 * start), round(1000 * end), _NOT_IN_XML.sub("\ufffd", text))
    return f"{ElementTree.tostring(pympi.Elan.to_adocument(document), 'UTF-8', xml_declaration=True).decode()}\n"


def _link(media: Element) -> Link:
    urls = filter(None, (media.get("RELATIVE_MEDIA_URL"), media.get("MEDIA_URL")))
    paths = [re.sub("^file:(//(localhost)?)?", "", url).replace("\\", "/") for url in urls]
    # ELAN leaves spaces and percent signs as they are, and other programs escape them.
    forms = [form for path in paths for form in dict.fromkeys((path, unquote(path)))]
    return Link(forms, int(media.get("TIME_ORIGIN") or 0) / 1000)


def _tiers(root: Element, line_of: dict[str, int]) -> Iterator[Tier]:
    slots = ((slot.get("TIME_SLOT_ID", ""), slot.get("TIME_VALUE")) for slot in root.iterfind("TIME_ORDER/TIME_SLOT"))
    times = {name: int(value) for name, value in slots if value}
    tiers = {tier.get("TIER_ID", ""): tier for tier in root.iterfind("TIER")}
    places: dict[str, _Place] = {}
    for tier in tiers.values():
        places |= _timed_places(tier, times)
    _add_dependent_places(root, places)
    for name, tier in tiers.items():
        participant = _participant(tier, tiers)
        annotations = list(_annotations(tier, places, line_of))
        kind = tier.get("LINGUISTIC_TYPE_REF", "") if participant else ""
        yield Tier(name, annotations, participant or name.rpartition("@")[2] or name, kind)


def _timed_places(tier: Element, times: dict[str, int]) -> Iterator[tuple[str, _Place]]:
    """Where a boundary has no time, the annotations on both sides of it are one."""
    annotations = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
    starting_at = {each.get("TIME_SLOT_REF1", ""): each for each in annotations}
    for first in annotations:
        if (start := times.get(first.get("TIME_SLOT_REF1", ""))) is not None:
            chain = [first]
            while (slot := chain[-1].get("TIME_SLOT_REF2", "")) not in times and slot in starting_at:
                chain.append(starting_at.pop(slot))
            for order, each in enumerate(chain if slot in times else ()):
                yield each.get("ANNOTATION_ID", ""), _Place((start, times[slot]), (order,))


def _add_dependent_places(root: Element, places: dict[str, _Place]) -> None:
    """A symbolic annotation lies where its parent does, after the sibling that it names."""
    children, following = defaultdict(list), {}
    for each in root.iterfind("TIER/ANNOTATION/REF_ANNOTATION"):
        if previous := each.get("PREVIOUS_ANNOTATION"):
            following[previous] = each.get("ANNOTATION_ID", "")
        else:
            children[each.get("ANNOTATION_REF", "")].append(each.get("ANNOTATION_ID", ""))
    pending = list(places)
    while pending:
        span, order = places[parent := pending.pop()]
        for name in children.pop(parent, ()):
            while name:
                places[name] = _Place(span, (*order[-9:], len(places)))
                pending.append(name)
                name = following.pop(name, "")


def _annotations(tier: Element, places: dict[str, _Place], line_of: dict[str, int]) -> Iterator[Annotation]:
    pieces = defaultdict(list)
    for each in tier.iterfind("ANNOTATION/*"):
        name, text = each.get("ANNOTATION_ID", ""), each.findtext("ANNOTATION_VALUE", "").strip()
        if text and name in places:
            pieces[places[name].span].append((places[name].order, line_of.get(name, 1), text))
        elif text:
            yield Annotation(line_of.get(name, 1), 0, 0, text, problem="the annotation has no time; align it in ELAN")
    for (start, end), own in sorted(pieces.items()):
        own.sort()
        yield Annotation(own[0][1], start / 1000, end / 1000, " ".join(text for *_, text in own))


def _participant(tier: Element, tiers: dict[str, Element]) -> str:
    for _ in tiers:
        if tier.get("PARTICIPANT", "").strip() or (parent := tier.get("PARENT_REF", "")) not in tiers:
            break
        tier = tiers[parent]
    return tier.get("PARTICIPANT", "").strip()
