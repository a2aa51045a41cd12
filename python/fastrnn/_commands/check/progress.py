"""Shows how far a check has come: in one changing line on a terminal, and by tenths in a pipe."""

from __future__ import annotations

import shutil
import sys

_ERASE_LINE = "\r\x1b[K"


def begin(name: str, done: int, total: int) -> None:
    """Called before each of `total` cases."""
    if sys.stdout.isatty():
        line = f"  {done + 1}/{total} {name}"[: shutil.get_terminal_size().columns - 1]
        print(_ERASE_LINE + line, end="", flush=True)
    elif done and 10 * done // total > 10 * (done - 1) // total:
        say(f"  {done} of {total} cases done")


def say(line: str = "") -> None:
    """Prints a line that stays."""
    print(_ERASE_LINE + line if sys.stdout.isatty() else line, flush=True)
