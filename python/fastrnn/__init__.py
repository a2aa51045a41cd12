"""Fused recurrent networks, forward and backward, on batches of unequal lengths."""

from . import reference
from ._api import backward, forward
from ._devices.cpu import get_num_threads, set_num_threads
from ._importers import from_keras, from_onnx, from_tf1, from_torch
from ._layers import GRU, LSTM, Bidirectional, Elman
from ._prepared import Prepared, prepare
from ._results import Gradients, Output
from ._stack import map_arrays, parameters
from ._stream import Stream

__version__ = "0.1.0"

__all__ = [
    "GRU",
    "LSTM",
    "Bidirectional",
    "Elman",
    "Gradients",
    "Output",
    "Prepared",
    "Stream",
    "backward",
    "forward",
    "from_keras",
    "from_onnx",
    "from_tf1",
    "from_torch",
    "get_num_threads",
    "map_arrays",
    "parameters",
    "prepare",
    "reference",
    "set_num_threads",
]
