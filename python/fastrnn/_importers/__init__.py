"""Trained weights from other libraries, as lists of layers that hold NumPy copies.

What fastrnn cannot compute exactly is refused by name. No other library is imported until needed.
"""

from .keras_layers import from_keras
from .onnx_files import from_onnx
from .tf1_variables import from_tf1
from .torch_modules import from_torch

__all__ = ["from_keras", "from_onnx", "from_tf1", "from_torch"]
