"""What the commands share."""

from __future__ import annotations

import argparse
from collections.abc import Callable


class UsageError(Exception):
    """A mistake that the user can put right, shown without a traceback."""


def at_least(least: int) -> Callable[[str], int]:
    """An argparse type for whole numbers."""

    def parse(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return parse
