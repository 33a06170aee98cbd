"""The figures in docs/plots. It needs the benchmarks extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.pyplot as plt
from harness import ROOT

COLOURS = {"local": "#0072b2", "async": "#e69f00", "sync": "#009e73", "allreduce": "#cc79a7"}


@contextmanager
def figure(name: str, panels: int = 1) -> Iterator[list[Any]]:
    style = {"svg.fonttype": "none", "svg.hashsalt": name, "axes.spines.top": False, "axes.spines.right": False}
    with plt.rc_context(style):
        drawing, (axes,) = plt.subplots(1, panels, figsize=(9, 3.6), squeeze=False, sharey=True, layout="constrained")
        yield list(axes)
        (ROOT / "docs/plots").mkdir(exist_ok=True)
        drawing.savefig(ROOT / f"docs/plots/{name}.svg", metadata={"Date": None, "Creator": None})
