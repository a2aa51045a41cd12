"""Problems as the extension module takes them."""

from fastrnn._call import read_arguments
from fastrnn._stack import Stack
from fastrnn._weights import check_weights


def arguments_of(problem):
    stack = Stack(problem.layers)
    check_weights(stack)
    return read_arguments(stack, problem.x, **problem.options)[1]
