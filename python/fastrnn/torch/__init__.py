"""Drop-ins for torch.nn's recurrent modules and cells, on fastrnn's kernels."""

from . import _flops, _programs  # noqa: F401
from ._accelerate import accelerate, restore
from ._cells import GRUCell, LSTMCell, RNNCell
from ._freeze import freeze
from ._modules import GRU, LSTM, RNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "GRUCell",
    "LSTMCell",
    "RNNCell",
    "accelerate",
    "freeze",
    "restore",
]
