"""What the examples share: their options, their splits and their figures."""

from __future__ import annotations

import argparse
import importlib.util
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

type Array = npt.NDArray[Any]
type Labelled = tuple[tuple[str, ...], int]  # The letters or words of a text, and its class.
type Texts = Sequence[Sequence[str]]


def options(description: str | None, *, trains: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--data", type=Path, metavar="PATH", help="the data's folder or file")
    picture = f"{Path(parser.prog).stem}.png"
    add("--plot", type=_picture, nargs="?", const=picture, metavar="FILE", help=f"draw {picture}")
    if trains:
        add("--seed", type=_seed, default=0, help="for the weights and batches, not the split")
        add("--validate", action="store_true", help="for tuning: leave the held-out part unseen")
    return parser


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {2**32 - 1}")
    return int(text)


def _picture(text: str) -> Path:
    """Refuses now what would otherwise fail after the training."""
    path = Path(text)
    if path.suffix.lower() not in (".png", ".jpg", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in .png, .jpg, .svg or .pdf")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    if not importlib.util.find_spec("matplotlib"):
        raise argparse.ArgumentTypeError("plots need matplotlib: pip install matplotlib")
    return path


@contextmanager
def panels(path: Path, count: int, *, sharex: bool = False) -> Iterator[Any]:
    """Axes, one above another, that are saved on leaving. No display is needed."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["date.converter"] = "concise"
    figure = Figure(figsize=(10, 1 + 3 * count), layout="constrained")
    yield figure.subplots(count, sharex=sharex)
    try:
        figure.savefig(path)
    except OSError as error:
        raise SystemExit(f"cannot write {path}: {error.strerror}") from None
    print(f"wrote {path}")


def split_by_text(rows: Sequence[Labelled], validate: bool) -> tuple[Texts, Array, Texts, Array]:
    """Distinct texts and labels to train on, then to score: one fifth, or another to `validate`.

    A checksum of the text picks its fifth. So a text with two labels, as the surname Lee has, is
    never on both sides, and the order of the files changes nothing.
    """
    fifths: list[list[Labelled]] = [[] for _ in range(5)]
    for text, label in sorted(set(rows)):
        fifths[zlib.crc32(" ".join(text).encode()) % 5].append((text, label))
    if not all(fifths):
        raise SystemExit(f"the data has {len(set(rows))} distinct rows: too few to split in five")
    scored, *others = fifths[1:] if validate else fifths
    texts, labels = zip(*(row for fifth in others for row in fifth), strict=True)
    scored_texts, truth = zip(*scored, strict=True)
    return texts, np.array(labels), scored_texts, np.array(truth)


def split_by_time(count: int, validate: bool) -> tuple[slice, slice]:
    """The days to train on and to score: the last fifth, or the one before it to `validate`."""
    fifth = count // 5
    end = count - fifth if validate else count
    return slice(0, end - fifth), slice(end - fifth, end)


def rmse(forecast: Array, actual: Array) -> float:
    return float(np.sqrt(np.mean((forecast - actual) ** 2)))


def report(measure: str, scores: dict[str, float], validate: bool, digits: int) -> None:
    print(f"{'validation' if validate else 'held-out'} {measure}")
    for name, score in scores.items():
        print(f"  {name:24}{score:8.{digits}f}")
