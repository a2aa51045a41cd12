"""Ctrl-C ends a call that would run for hours, and the library goes on working."""

import signal

import numpy as np
import pytest

import fastrnn
from fastrnn import LSTM, Elman
from problems import assert_close, make_problem, mixed_stack

ENDLESS = np.broadcast_to(np.ones(4, np.float32), (10**9, 2, 4))


@pytest.fixture
def alarm():
    """Has a handler run every 10 ms, as soon as the interpreter lets it."""
    usual = signal.getsignal(signal.SIGALRM)

    def start(handler):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)

    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, usual)


def ctrl_c(*_):
    signal.setitimer(signal.ITIMER_REAL, 0)
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("teams", "members", "pipeline"),
    [(1, 1, False), (2, 1, False), (1, 2, False), (2, 2, False), (1, 2, True)],
)
@pytest.mark.parametrize("lengths", [[10**9, 10**9], [1, 10**9]], ids=["all busy", "one idle"])
def test_forward(alarm, force, teams, members, pipeline, lengths):
    force(teams=teams, members=members, pipeline=pipeline)
    layer = LSTM.random(4, 256)
    alarm(ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        fastrnn.forward(ENDLESS, layer, lengths=lengths, sequences=False, save=False)
    problem = make_problem(mixed_stack(), 5, 3)
    assert_close(problem.solve(), problem.exact())


@pytest.mark.parametrize(
    ("teams", "members", "pipeline"), [(2, 1, False), (1, 2, False), (1, 2, True)]
)
def test_backward_can_be_stopped_and_run_again(alarm, force, teams, members, pipeline):
    force(teams=teams, members=members, pipeline=pipeline)
    out = fastrnn.forward(ENDLESS[:3000], LSTM.random(4, 512), sequences=False)
    before = fastrnn.backward(out, dlast=out.last).layers.w_hh
    alarm(ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        fastrnn.backward(out, dlast=out.last)
    np.testing.assert_array_equal(fastrnn.backward(out, dlast=out.last).layers.w_hh, before)


def test_a_handlers_own_error_is_not_taken_for_a_bad_argument(alarm):
    def handler(*_):
        signal.setitimer(signal.ITIMER_REAL, 0)
        raise ValueError("from the handler")

    layer = LSTM.random(4, 512)
    alarm(handler)
    with pytest.raises(ValueError, match="from the handler"):
        fastrnn.forward(ENDLESS[:20_000], layer, sequences=False)


def test_a_stream_keeps_its_state(alarm):
    stream = fastrnn.Stream([LSTM.random(4, 1024), Elman.random(1024, 1)], 2)
    first = stream.step(ENDLESS[0])
    alarm(ctrl_c)
    with pytest.raises(KeyboardInterrupt):
        stream.run(ENDLESS[: 10**7])
    np.testing.assert_array_equal(stream.state[1], first)


def test_handlers_run_during_a_call_and_in_the_usual_floating_point_mode(alarm):
    layer, seen = LSTM.random(4, 256), []

    def handler(*_):
        seen.append(np.finfo(np.float32).tiny / np.float32(4))
        if len(seen) == 3:
            ctrl_c()

    alarm(handler)
    with pytest.raises(KeyboardInterrupt):
        fastrnn.forward(ENDLESS, layer, sequences=False, save=False)
    assert min(seen) > 0
