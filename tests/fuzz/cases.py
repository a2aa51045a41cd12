"""Groups of calls. Each yields a description and a function that makes the call."""

import itertools
from functools import partial

import numpy as np

import fastrnn
from fastrnn import Bidirectional, _native
from fastrnn._devices.host_arrays import host_arrays
from fastrnn._stack import Stack
from native import EVERY_GRADIENT, arguments_of
from problems import KINDS, make_problem, random_cell

from .junk import CONSTANTS, NATIVE_CLASSES, spoil

STEPS, BATCH = 4, 3
SETTINGS = _native.Settings()
BACKEND = _native.Backend(SETTINGS, host_arrays("NumPy", "float32"))
DOUBLE = _native.Backend(SETTINGS, host_arrays("NumPy", "float64"))
FLAGS = np.arange(STEPS * BATCH).reshape(STEPS, BATCH) % 3 > 0
DROPOUT = 0.1, 0.2, 7


def one_way():
    return [random_cell("lstm_projected", 3, 5, seed=0), random_cell("gru", 5, 2, seed=1)]


def two_way():
    halves = random_cell("tanh", 5, 2, seed=1), random_cell("gru_reset_before", 5, 9, seed=2)
    return [one_way()[0], Bidirectional(*halves)]


def native_arguments(layers, steps=STEPS, **options):
    return arguments_of(make_problem(layers, steps, BATCH, **options))


def spoiled(call, *arguments, draws=500):
    call(*arguments)  # Junk in a call that fails anyway would show nothing.
    for label, bad in spoil(arguments, 0, draws):
        yield f"{call.__name__}: {label}", partial(call, *bad)


def train(backend, arguments, batch_first=False, sequences=True, save=True):
    y, _, finals, saved = _native.Backend.forward(backend, arguments, batch_first, sequences, save)
    if save:
        backend.backward(saved, arguments[1], y, finals, EVERY_GRADIENT)


def native_forward():
    lengths = native_arguments(two_way(), lengths=[4, 0, 2], reset=FLAGS, dropout=DROPOUT)
    yield from spoiled(train, BACKEND, lengths, False, True, True)
    masked = native_arguments([random_cell("lstm", 1, 1, dtype=np.float64)], mask=FLAGS)
    yield from spoiled(train, DOUBLE, masked, False, True, False)
    yield from spoiled(_native.Backend.plan, DOUBLE, masked, True, 2)


def packed_layout():
    x, records, states, *_ = native_arguments(one_way()[:1])
    rows = x.reshape(-1, 3)[:8]

    def train_packed(x, states, lengths, mask, sizes):
        train(BACKEND, (x, records, states, lengths, mask, None, sizes, None))

    yield from spoiled(train_packed, rows, states, None, None, np.array([3, 2, 2, 1]))
    for sizes in itertools.product([-1, 0, 1, 2, 3, 2**62], repeat=4):
        given = rows[: sum(sizes) % 9]
        yield f"sizes {sizes}", partial(train_packed, given, None, None, None, np.array(sizes))


def native_backward():
    arguments = native_arguments(two_way(), mask=FLAGS, dropout=DROPOUT)
    y, _, finals, saved = BACKEND.forward(arguments, False, True, True)
    yield from spoiled(BACKEND.backward, saved, arguments[1], y, finals, (True, False, [True] * 13))
    yield from spoiled(BACKEND.check_gradients, saved, y, None, finals)


def module_form():
    def train_module(arguments, batch_first, dy, dstates):
        saved = BACKEND.forward_stacked(arguments, batch_first, True)[-1]
        BACKEND.backward(saved, arguments[1], dy, dstates, EVERY_GRADIENT)

    layers = [random_cell("lstm_projected", 3, 3, seed=seed) for seed in range(2)]
    x, records, _, *rest = native_arguments(layers, BATCH, lengths=[3, 0, 2])
    states = [np.ones((2, BATCH, width), np.float32) for width in (3, 6)]
    yield from spoiled(train_module, (x, records, states, *rest), True, x, states)
    for unequal in (one_way(), [one_way()[0], random_cell("lstm", 5, 5)], two_way()):
        x, records, _, *rest = native_arguments(unequal)
        arguments = x, records, None, *rest
        yield "unequal layers", partial(train_module, arguments, False, None, None)


def settings():
    arguments = native_arguments(two_way(), lengths=[4, 0, 2], reset=FLAGS)
    sizes = dict.fromkeys(["l2_bytes", "teams", "members", "group_size", "block_rows"], 2)

    def train_with(choices):
        train(_native.Backend(_native.Settings(**choices), BACKEND.arrays), arguments)

    yield from spoiled(
        train_with, {"isa": None, "pack": True, "prefetch": True, "pipeline": True, **sizes}
    )
    yield from spoiled(train_with, {"l2_bytes": 2})


def native_copies():
    x, records, states, *rest = native_arguments(one_way())

    def copy_and_run(records):
        prepared = BACKEND.prepare(records)
        BACKEND.unprepare(prepared)
        BACKEND.forward((x, prepared, states, *rest), False, True, False)
        train(BACKEND, (x, BACKEND.snapshot(records), states, *rest))

    yield from spoiled(copy_and_run, records)
    yield from spoiled(BACKEND.unprepare, BACKEND.prepare(records))
    yield from spoiled(BACKEND.check, (x, records, states, *rest), False)
    tape = BACKEND.forward((x, records, states, *rest), False, True, True)[-1]
    for make, layers in itertools.product(
        [BACKEND.prepare, BACKEND.snapshot], [one_way(), two_way()]
    ):
        other = make(Stack(layers).records)
        yield "other weights", partial(BACKEND.backward, tape, other, None, None, EVERY_GRADIENT)
        yield "another type", partial(DOUBLE.forward, (x, other, None, *rest), False, True, False)
        yield "unprepare", partial(BACKEND.unprepare, other)


def native_streams():
    x, records, states, *_ = native_arguments(one_way())

    def stream(prepared, states, row):
        BACKEND.stream(prepared, states).step(row)

    yield from spoiled(stream, BACKEND.prepare(records), tuple(states), x[0])


def native_objects():
    """Every method and property, on the wrong object or on one whose __init__ never ran."""
    row = np.ones((BATCH, 3), np.float32)
    for kind in NATIVE_CLASSES:
        for name, member in vars(kind).items():
            call = member.fget if isinstance(member, property) else getattr(kind, name)
            for label, self in CONSTANTS.items() if callable(call) else ():
                if name == "__init__" and type(self) is kind:
                    continue  # That would mend it.
                for rest in [(), (row,), (row[None],)]:
                    yield f"{kind.__name__}.{name}({label}, ...)", partial(call, self, *rest)
    for label, value in CONSTANTS.items():
        yield f"peak_flops({label})", partial(_native.peak_flops, value)
        yield f"cache_rate({label}, 1)", partial(_native.cache_rate, value, 1)
        yield f"set_thread_limit({label})", partial(_native.set_thread_limit, value)
        _native.set_thread_limit(0)
    for size in (-1, 0, 1, 2**47, 2**63 - 1):
        yield f"cache_rate(..., {size})", partial(_native.cache_rate, SETTINGS, size)


def public_calls():
    problem = make_problem(two_way(), STEPS, BATCH, lengths=np.array([4, 0, 2]), reset=FLAGS)
    options = problem.options | {"mask": None, "batch_first": False, "checkpoint": None}
    options |= {"sequences": True, "save": True, "dropout": 0.1, "recurrent_dropout": 0, "seed": 1}

    def solve(x, layers, options, seeds):
        fastrnn.backward(fastrnn.forward(x, layers, **options), **seeds)

    yield from spoiled(solve, problem.x, problem.layers, options, problem.seeds)


def public_streams():
    problem = make_problem(one_way()[:1], STEPS, BATCH)

    def stream(layers, batch_size, state, row, rows, chosen):
        stream = fastrnn.Stream(layers, batch_size, state)
        stream.step(row)
        stream.reset(chosen)
        stream.run(rows)

    state, x = problem.options["state"], problem.x
    yield from spoiled(stream, problem.layers, BATCH, state, x[0], x, np.array([1]))


def huge_shapes():
    """Sizes that agree with each other, in arrays that take no memory."""

    def blank(*shape):
        return np.broadcast_to(
            np.zeros(shape[-1] * all(shape) or 1, np.float32)[: shape[-1]], shape
        )

    def run(how, kind, steps, batch, inputs, units):
        layer = random_cell(kind, 1, 1)
        sums = len(layer.w_hh) * units
        layer = type(layer)(blank(sums, inputs), blank(sums, units))
        x = blank(steps, batch, inputs)
        arguments = x, Stack(layer).records, None, None, None, None, None, None
        if how == "train":
            train(BACKEND, arguments)
        elif how == "plan":
            BACKEND.plan(arguments, True, 16)
        elif how == "stream":
            fastrnn.Stream(layer, batch).run(x)
        else:
            fastrnn.forward(x, layer, save=how == "checkpoint", sequences=False, checkpoint=2)

    rng = np.random.default_rng(0)
    counts, widths = [0, 1, 3, 2**31 + 1, 2**40, 2**47, 2**59], [1, 3, 2**24]
    for how, steps, batch in itertools.product(
        ["train", "plan", "stream", "infer", "checkpoint"], counts, counts
    ):
        sizes = (
            str(rng.choice(KINDS)),
            steps,
            batch,
            *rng.choice(widths, 2, p=[0.5, 0.3, 0.2]).tolist(),
        )
        yield f"{how} {sizes}", partial(run, how, *sizes)


GROUPS = {
    group.__name__: group
    for group in [
        native_forward,
        packed_layout,
        native_backward,
        module_form,
        settings,
        native_copies,
        native_streams,
        native_objects,
        public_calls,
        public_streams,
        huge_shapes,
    ]
}
