"""What the commands share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path


class UsageError(Exception):
    """A mistake that the user can put right, shown without a traceback."""


def at_least(least: int) -> Callable[[str], int]:
    """An argparse type for whole numbers."""

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse


def check_writable(path: Path) -> None:
    """Finds now what would otherwise lose the results of a long run."""
    changed = path if path.exists() else path.parent
    if path.is_dir() or not path.parent.is_dir() or not os.access(changed, os.W_OK):
        raise UsageError(f"cannot write {path}; expected a file in a writable folder")
