"""Runs a call in pieces of time, on any back end, so that its working memory is one piece's.

`sizes` decides how long a piece is, `timeline` cuts the lengths, masks and resets, `sweep` takes
layers of one direction through the pieces, and `backend` joins sweeps into a whole stack.
"""

from __future__ import annotations

from typing import Any

from .._layers import positive_integer
from .backend import ChunkedBackend
from .sizes import may_need_pieces

__all__ = ["ChunkedBackend", "may_need_pieces", "read_checkpoint"]


def read_checkpoint(checkpoint: Any) -> int | None:
    return None if checkpoint is None else positive_integer(checkpoint, "checkpoint")
