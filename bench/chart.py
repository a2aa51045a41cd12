"""Results as a bar chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .measure import Result

_COLOURS = {"infer": "#2a6fb0", "train": "#e08a1e"}
_LABELS = {"infer": "inference", "train": "training"}


def write_chart(path: Path, setup: dict[str, str], results: Sequence[Result]) -> None:
    """Ratios to the best rival or, with no rival, shares of peak."""
    compared = all(result.ratio for result in results)
    names = list(dict.fromkeys(result.workload.name for result in results))
    modes = list(dict.fromkeys(result.mode for result in results))
    figure = Figure((8, 1.6 + 0.2 * len(results)), layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(modes)
    for index, mode in enumerate(modes):
        rows = [result for result in results if result.mode == mode]
        bars = axes.barh(
            [names.index(r.workload.name) - 0.4 + (index + 0.5) * height for r in rows],
            [r.ratio if compared and r.ratio else 100 * (r.share_of_peak or 0) for r in rows],
            height,
            color=_COLOURS[mode],
            label=_LABELS[mode],
        )
        if compared:
            labels = [_label(result) for result in rows]
            axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.axvline(1 if compared else 100, color="0.3", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.margins(x=0.25, y=0.02)
    axes.set_xlabel("speed relative to the best rival" if compared else "% of peak")
    cpu = "{processor}, {instruction set}, {threads} threads".format_map(setup)
    axes.set_title(f"fastrnn on {cpu if results[0].peak_flops else setup['CUDA']}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=120)


def _label(result: Result) -> str:
    share = result.share_of_peak or 0
    return f"{result.ratio:.1f}x" + (f", {share:.0%} of peak" if share >= 0.1 else "")
