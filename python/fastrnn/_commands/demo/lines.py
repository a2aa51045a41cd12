"""Reads a text's distinct lines into one buffer: a string for each would cost 50 bytes more."""

from __future__ import annotations

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..._devices.arrays import NumPyArray
from ..options import UsageError

_LONGEST_LINE = 200  # Longer lines are cut into pieces.
_LINE = re.compile(rb"[^\r\n]{1,65536}[\x80-\xbf]{0,3}")  # Or a part, in whole characters.
_BUCKETS = 256


def read_lines(path: Path | None) -> Iterator[str]:
    if path is None:
        from pydoc_data.topics import topics

        yield from "\n".join(topics.values()).split("\n")
        return
    for match in _LINE.finditer(path.read_bytes()):
        try:
            line = match[0].decode()
        except UnicodeDecodeError as error:
            at = match.start() + error.start
            raise UsageError(f"{path} is not UTF-8 text (at byte {at}); save it as UTF-8") from None
        if "\0" in line:
            raise UsageError(f"{path} has NUL bytes, so it is not plain text; save it as UTF-8")
        yield unicodedata.normalize("NFC", line.removeprefix("\N{BYTE ORDER MARK}"))


@dataclass(frozen=True)
class Lines:
    text: bytearray  # UTF-8, with a newline before and after each line.
    newlines: NumPyArray  # Where the one before each of these lines is.

    @classmethod
    def distinct(cls, lines: Iterable[str]) -> Lines:
        """Equal lines meet in a bucket, so only one bucket's are objects at a time."""
        buckets = [bytearray() for _ in range(_BUCKETS)]
        for line in lines:
            tidy = " ".join(line.split())
            for at in range(0, len(tidy), _LONGEST_LINE):
                piece = f"{tidy[at : at + _LONGEST_LINE]}\n".encode()
                buckets[zlib.crc32(piece) % _BUCKETS] += piece
        text = bytearray(b"\n")
        while buckets:
            pieces = {match[0] for match in re.finditer(b".+\n", buckets.pop())}
            text += b"".join(sorted(pieces))
        return cls(text, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n"))[:-1])

    def __len__(self) -> int:
        return len(self.newlines)

    def __getitem__(self, chosen: slice | NumPyArray) -> Lines:
        return Lines(self.text, self.newlines[chosen])

    def __iter__(self) -> Iterator[str]:
        for at in self.newlines.tolist():
            yield self.text[at + 1 : self.text.index(b"\n", at + 1)].decode()

    def groups(self, size: int) -> Iterator[Lines]:
        return (self[start : start + size] for start in range(0, len(self), size))
