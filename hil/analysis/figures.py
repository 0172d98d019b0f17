"""The look that all plots share, and how they reach a file. No window is opened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from hil.analysis.output import whole_file

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


@contextmanager
def panels(heights: Sequence[float], title: str = "") -> Iterator[tuple[Figure, list[Axes]]]:
    """Axes above one another on one time axis; heights are in inches. Draw inside the block."""
    with matplotlib.rc_context(
        {
            "axes.grid": True,
            "axes.prop_cycle": cycler(color=COLOURS),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.xmargin": 0,
            "font.size": 9,
            "grid.alpha": 0.3,
            "legend.frameon": False,
            "lines.linewidth": 1.1,
            "text.parse_math": False,
        }
    ):
        figure = Figure(figsize=(11, sum(heights) + 0.8), dpi=120, layout="constrained")
        axes = list(
            figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
        )
        if title:
            figure.suptitle(title, x=0.01, ha="left", fontweight="bold")
        axes[-1].set_xlabel("t (s)")
        yield figure, axes
        for panel in axes:
            if named := [
                line for line in panel.lines if not str(line.get_label()).startswith("_child")
            ]:
                labels = [str(line.get_label()) for line in named]
                panel.legend(named, labels, loc="upper left", bbox_to_anchor=(1, 1))


def save(figure: Figure, path: Path) -> None:
    with whole_file(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
