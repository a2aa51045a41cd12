"""Which steps count: lengths, masks and resets, each against sequences run on their own."""

from dataclasses import replace

import numpy as np
import pytest

import fastrnn
from fastrnn import Bidirectional
from problems import (
    GATED,
    KINDS,
    assert_close,
    assert_identical,
    make_problem,
    mixed_stack,
    named,
    random_cell,
)


@pytest.fixture(params=["tanh", *GATED])
def kind(request):
    return request.param


@pytest.fixture
def both_ways(kind):
    return Bidirectional(random_cell(kind, 3, 4, seed=0), random_cell(kind, 3, 5, seed=1))


@pytest.mark.parametrize("seed", range(10))
def test_a_masked_sequence_equals_its_counted_steps_alone(module, seed):
    mask = np.random.default_rng(seed).random((8, 5)) < 0.6
    mask[:4, 0], mask[:4, 1], mask[:, 2] = [0, 0, 1, 1], [1, 0, 1, 0], [1, 1, 1, 0, 0, 0, 0, 0]
    layers, rng = mixed_stack(), np.random.default_rng(seed)
    x, dy = rng.standard_normal((8, 5, 5)), rng.standard_normal((8, 5, 9))
    out = module.forward(x, layers, mask=mask)
    dx = module.backward(out, dy).x
    assert not out.y[~mask].any()
    assert not dx[~mask].any()
    for b, steps in enumerate(mask.T):
        alone = module.forward(x[steps, b], layers)
        assert_close(
            named(y=out.y[steps, b], last=out.last[b], dx=dx[steps, b]),
            named(y=alone.y, last=alone.last, dx=module.backward(alone, dy[steps, b]).x),
        )


def test_lengths_are_a_mask_of_prefixes(module):
    lengths = np.array([3, 0, 6, 1])
    problem = make_problem(mixed_stack(), 7, 4)
    by_mask = problem.with_options(mask=np.arange(7)[:, None] < lengths).solve(module)
    assert_identical(problem.with_options(lengths=lengths).solve(module), by_mask)


@pytest.mark.parametrize(
    ("steps", "lengths"), [(3, [3, 0, 2]), (3, [0, 0, 0]), (0, [0, 0]), (4, []), (0, [])]
)
@pytest.mark.parametrize("units", [1, 20])
@pytest.mark.parametrize("teams", [1, 3])
def test_empty_sequences_pass_their_state_through(
    module, force, kind, steps, lengths, units, teams
):
    force(teams=teams, members=2)
    problem = make_problem(
        random_cell(kind, 2, units, seed=0), steps, len(lengths), lengths=lengths
    )
    del problem.seeds["dlast"]
    got, empty = problem.solve(module), np.array(lengths) == 0
    assert got["y"].shape == (steps, len(lengths), units)
    assert not got["y"][:, empty].any()
    for name, given in named(
        state=problem.options["state"], dstate=problem.seeds["dstate"]
    ).items():
        np.testing.assert_array_equal(got[name][empty], given[empty])
    assert any(got[f"dweights[{i}]"].any() for i in range(4)) == any(lengths)
    assert_close(got, problem.exact())


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e300])
def test_padding_may_hold_anything(module, poison):
    mask = np.random.default_rng(0).random((9, 6)) < 0.6
    problem = make_problem(mixed_stack(), 9, 6, mask=mask)
    clean = problem.solve(module)
    problem.x = np.where(mask[..., None], problem.x, np.float64(poison))
    problem.seeds["dy"] = np.where(mask[..., None], problem.seeds["dy"], np.float64(poison))
    assert_identical(problem.solve(module), clean)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pack", [True, False])
def test_a_nan_stays_in_its_own_sequence(isa, force, kind, pack):
    force(isa=isa, pack=pack)
    layers = [random_cell(kind, size, 21, seed=size) for size in (19, 21)]
    problem = make_problem(layers, 5, 7)
    clean = problem.solve()
    problem.x[2, 3, 0] = np.nan
    got = problem.solve()
    assert np.isnan(got["y"][2:, 3]).all()
    assert np.isnan(got["last"][3]).all()
    for name in (name for name in got if not name.startswith("dweights")):
        np.testing.assert_array_equal(np.delete(got[name], 3, -2), np.delete(clean[name], 3, -2))


@pytest.mark.parametrize("batch", [3, 300])
@pytest.mark.parametrize("threads", [1, 3])
def test_results_in_recycled_memory_are_fully_written(force, kind, batch, threads):
    force(teams=threads, members=1)
    problem = make_problem(random_cell(kind, 16, 16, seed=0), 20, batch)
    replace(problem, x=problem.x * np.nan).solve()  # Leaves NaN in the memory that comes next.
    problem.options["lengths"] = np.arange(batch) % 11
    assert_close(problem.solve(), problem.exact())


def test_episodes_equal_separate_calls(module):
    rng = np.random.default_rng(0)
    reset, layers = rng.random((100, 10)) < 0.05, mixed_stack()
    x, dy = rng.standard_normal((100, 10, 5)), rng.standard_normal((100, 10, 9))
    out = module.forward(x, layers, reset=reset)
    dx = module.backward(out, dy).x
    for b in range(10):
        for steps in np.split(np.arange(100), np.flatnonzero(reset[:, b])):
            alone = module.forward(x[steps, b], layers)
            assert_close(
                named(y=out.y[steps, b], dx=dx[steps, b]),
                named(y=alone.y, dx=module.backward(alone, dy[steps, b]).x),
            )


@pytest.mark.parametrize(
    ("given", "same_as"),
    [
        ([0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0]),
        ([1, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0]),
        ([0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, 0]),
    ],
)
def test_a_reset_on_a_masked_step_waits_for_a_counted_one(module, both_ways, given, same_as):
    problem = make_problem(both_ways, 6, 1, mask=np.c_[[0, 1, 0, 1, 1, 0]])
    assert_identical(
        problem.with_options(reset=np.c_[given]).solve(module),
        problem.with_options(reset=np.c_[same_as]).solve(module),
    )


def test_a_reset_on_the_first_step_discards_only_the_forward_state(module, both_ways):
    problem = make_problem(both_ways, 4, 2)
    got = problem.with_options(reset=[[1, 1], [0, 0], [0, 0], [0, 0]]).solve(module)
    want = problem.with_options(state=(None, problem.options["state"][1])).solve(module)
    for name in [name for name in got if name.startswith("dstate[0]")]:
        assert not got.pop(name).any()
        assert want.pop(name).any()
    assert_close(got, want)


def test_a_state_carries_a_sequence_across_calls(module, kind):
    layers = [random_cell(kind, 3, 8, seed=0), random_cell(kind, 8, 6, seed=1)]
    x = np.random.default_rng(0).standard_normal((10, 4, 3))
    first = module.forward(x[:6], layers)
    second = module.forward(x[6:], layers, first.state)
    whole = module.forward(x, layers)
    assert_close(named(y=second.y, state=second.state), named(y=whole.y[6:], state=whole.state))


def test_more_than_65536_steps(both_ways):
    """These layers forget, so the ends of a long call are those of a short one."""
    x, dy = np.split(np.random.default_rng(0).standard_normal((70_000, 2, 12)), [3], axis=-1)
    out = fastrnn.forward(x, both_ways, lengths=[70_000, 69_990])
    got = {"y": out.y, "dx": fastrnn.backward(out, dy).x}
    out = fastrnn.reference.forward(x[-500:], both_ways, lengths=[500, 490])
    want = {"y": out.y, "dx": fastrnn.reference.backward(out, dy[-500:]).x}
    assert_close(*({name: ends[name][-100:] for name in ends} for ends in (got, want)))


def test_work_follows_the_counted_steps(both_ways):
    """A padded batch of a billion steps, nearly all of them padding."""
    x = np.broadcast_to(np.ones(3, np.float32), (10**7, 100, 3))
    out = fastrnn.forward(x, both_ways, lengths=[5] * 100, sequences=False)
    assert_close({"last": out.last}, {"last": fastrnn.reference.forward(x[:5], both_ways).last})
