"""Drop-ins for torch.nn.RNN, GRU and LSTM, on fastrnn's kernels."""

from ._accelerate import accelerate, restore
from ._modules import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN", "accelerate", "restore"]
