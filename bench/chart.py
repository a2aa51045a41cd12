"""Results as a bar chart, with a panel for each cell."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from .measure import Result
from .workloads import CELLS

_COLOURS = {"infer": "#2a6fb0", "train": "#e08a1e"}
_LABELS = {"infer": "inference", "train": "training"}


def write_chart(path: Path, setup: dict[str, str], results: Sequence[Result]) -> None:
    """Ratios to the best rival or, with no rival, shares of peak."""
    compared = all(result.ratio for result in results)
    panels = {
        cell: rows for cell in CELLS if (rows := [r for r in results if r.workload.cell == cell])
    }
    size = (5 + 3 * len(panels), 1.8 + 0.2 * max(map(len, panels.values())))
    figure = Figure(size, layout="constrained")
    every_axes = figure.subplots(1, len(panels), sharex=True, squeeze=False)[0]
    for axes, (cell, rows) in zip(every_axes, panels.items(), strict=True):
        axes.set_title(CELLS[cell].__name__)
        _draw_panel(axes, rows, compared)
    figure.supxlabel("speed relative to the best rival" if compared else "% of peak", size="medium")
    cpu = "{processor}, {instruction set}, {threads} threads".format_map(setup)
    figure.suptitle(f"fastrnn on {cpu if results[0].peak_flops else setup['GPU']}")
    figure.savefig(path, dpi=120)


def _draw_panel(axes: Any, results: Sequence[Result], compared: bool) -> None:
    names = list(dict.fromkeys(map(_name, results)))
    modes = list(dict.fromkeys(result.mode for result in results))
    height = 0.8 / len(modes)
    for index, mode in enumerate(modes):
        rows = [result for result in results if result.mode == mode]
        values = [r.ratio if compared and r.ratio else 100 * (r.share_of_peak or 0) for r in rows]
        bars = axes.barh(
            [names.index(_name(row)) - 0.4 + (index + 0.5) * height for row in rows],
            values,
            height,
            color=_COLOURS[mode],
            label=_LABELS[mode]
            + (f", geometric mean {geometric_mean(values):.1f}x" if compared else ""),
        )
        if compared:
            axes.bar_label(bars, list(map(_label, rows)), padding=3, fontsize=8)
    axes.axvline(1 if compared else 100, color="0.3", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) + 0.4, -0.6)  # The legend gets a row of its own.
    axes.margins(x=0.4)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right", fontsize=8)


def _name(result: Result) -> str:
    return " ".join(filter(None, [result.workload.name, result.form]))


def _label(result: Result) -> str:
    share = result.share_of_peak or 0
    return f"{result.ratio:.1f}x" + (f", {share:.0%} of peak" if share >= 0.1 else "")
