"""What torch.compile has to be told."""

import torch

from . import _autograd

torch.compiler.allow_in_graph(_autograd.run_transformed)
