"""Formatting evaluation scores."""

from collections.abc import Mapping, Sequence
from typing import Any

from ps_trainer.terminal import console

Scores = dict[str, int | float | None]
COUNTS = ("samples", "unusable")  # the others are the loss and rates


def counts(usable: int, unusable: int) -> Scores:
    return {"samples": usable + unusable} | ({"unusable": unusable} if unusable else {})


def score_label(name: str) -> str:
    return name.upper().replace("GREEDY_", "greedy ")


def describe_scores(scores: Mapping[str, float | None]) -> str:
    """`loss 1.234, WER 5.00%`: every score but the loss is a rate."""
    described = ", ".join(
        f"loss {value:.3f}" if name == "loss" else f"{score_label(name)} {value:.2%}"
        for name, value in scores.items()
        if name not in COUNTS and value is not None
    )
    if unusable := scores.get("unusable"):
        return f"{described} ({console.count(int(unusable), 'unusable clip')} counted as wholly wrong)"
    return described


def describe_parts(parts: Mapping[str, Mapping[str, float | None]]) -> list[str]:
    return [f"  {name}: {describe_scores(scores)}" for name, scores in parts.items()]


def clip_name(clip: Mapping[str, Any]) -> str:
    """With its stretch, where it is part of a recording."""
    part = clip.get("part", {})
    return f"{clip['audio']} ({part['start']:.2f} to {part['end']:.2f} s)" if "end" in part else str(clip["audio"])


def describe_samples(samples: Sequence[Mapping[str, Any]]) -> list[str]:
    lines = []
    for sample in samples:
        rates = {name: value for name, value in sample.items() if isinstance(value, float)}
        lines.append(f"  {clip_name(sample)}: {describe_scores(rates)}")
        texts = ((f"{name}:", repr(value)) for name, value in sample.items() if name not in (*rates, "audio", "part"))
        lines += console.table(texts, indent=4)
    return lines


def describe_test(
    scores: Mapping[str, float | None],
    worst: Sequence[Mapping[str, Any]],
    parts: Mapping[str, Mapping[str, float | None]],
) -> str:
    lines = ["The worst samples:", *describe_samples(worst)] if worst else []
    lines.append(f"Test on {console.count(int(scores['samples'] or 0), 'clip')}: {describe_scores(scores)}")
    return console.lines(lines + describe_parts(parts))
