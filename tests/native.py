"""Problems as the extension module takes them."""

from fastrnn._call import kernels_for
from fastrnn._dropout import read_dropout
from fastrnn._stack import Stack

EVERY_GRADIENT = True, True, None


def backend_of(problem):
    return kernels_for(Stack(problem.layers))


def arguments_of(problem):
    stack, options = Stack(problem.layers), problem.options
    states = [part for part, _ in stack.flatten_state(options["state"], "state")]
    drops = options.get("dropout") and read_dropout(stack, None, *options["dropout"])
    steps = map(options.get, ["lengths", "mask", "reset"])
    return problem.x, stack.records, states, *steps, None, drops
