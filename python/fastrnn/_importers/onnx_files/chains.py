"""Joins a model's recurrences into stacks, and reads the one that is asked for."""

from __future__ import annotations

from typing import Any

from ..._layers import GRU, LSTM, Elman, Layer
from ..common import refusal
from .files import name_of, operator_of
from .graph import MOVES, Graph
from .nodes import recurrent_nodes
from .recurrence import Recurrence
from .reversals import has_reversed_input
from .unreadable import find_unreadable
from .unrolled import unrolled_layers
from .views import View, trace_views

type Chain = list[Recurrence]  # From the bottom up.


def read_chain(graph: Graph, name: str | None) -> list[Layer]:
    recurrences = recurrent_nodes(graph) + unrolled_layers(graph)
    layers = []
    for recurrence in _pick_chain(graph, recurrences, name):
        if recurrence.counted_steps(graph) in graph.fixed:
            raise refusal(str(recurrence), "constant sequence_lens", "an input, or every step")
        for role, state in recurrence.states:
            _check_state(graph, recurrence, role, state, named=name is not None)
        layers.append(layer := recurrence.read())
        if has_reversed_input(graph, recurrence, recurrences):
            assert isinstance(layer, (Elman, GRU, LSTM))
            layer.reverse = not layer.reverse
    return layers


def _pick_chain(graph: Graph, recurrences: list[Recurrence], name: str | None) -> Chain:
    chains, breaks = _find_chains(graph, recurrences)
    listing = "".join(f"\n  {' -> '.join(repr(item.name) for item in chain)}" for chain in chains)
    picked = [
        chain
        for chain in chains
        if name is None
        or name in (item.name for item in chain if _share_a_branch(graph, item, chain[-1]))
    ]
    if name is None or not picked:
        unreadable = list(find_unreadable(graph, recurrences))
        asked_for = [item for item in unreadable if name in item.names]
        for _, what, advice in asked_for or (unreadable if name is None or not chains else []):
            choice = f". With name=, these chains can be imported alone:{listing}" if chains else ""
            raise refusal("the model", what, f"RNN, GRU and LSTM nodes. {advice}{choice}")
    if not chains:
        raise ValueError("the model has no recurrent node; expected an RNN, GRU or LSTM")
    if len(picked) != 1:
        raise ValueError(
            f"name is {name!r}; expected a node of exactly one of the model's chains:"
            + "".join([listing, *(f"\n{reason}" for reason in breaks)])
        )
    return picked[0]


def _find_chains(graph: Graph, recurrences: list[Recurrence]) -> tuple[list[Chain], list[str]]:
    """The longest chains, which share nodes where one feeds several, and why others end.

    A chain that goes on inside an If also ends before it, since the branch may not run.
    """
    views = trace_views(graph, recurrences)
    position = {name: index for index, name in enumerate(graph.producers)}
    ending_at: dict[Recurrence, Chain] = {}
    breaks = []
    for upper in sorted(recurrences, key=lambda item: position[item.results[0]]):
        chain, reason = [], ""
        if (view := views.get(upper.x)) and view.direction is None:
            chain = ending_at[view.source]
            reason = _mismatch(graph, chain, view, upper)
        elif view:
            reason = f"it reads only one direction of {view.source.name!r}"
        elif changes := _changes_before(graph, upper.x, views, list(ending_at)):
            culprit = next((node for node in changes if node.op_type not in MOVES), changes[0])
            reason = f"its input comes through {operator_of(culprit)} ({name_of(culprit)!r})"
            reason += ", and is not provably one node's whole output"
        elif _depends_on(graph, upper.x, list(ending_at)):
            reason = "its input is another node's final state"
        if reason:
            breaks.append(f"{upper.name!r} starts a chain because {reason}.")
        ending_at[upper] = [upper] if reason else [*chain, upper]
    lower = {
        item
        for top, chain in ending_at.items()
        for item in chain[:-1]
        if _share_a_branch(graph, item, top)
    }
    return [chain for top, chain in ending_at.items() if top not in lower], breaks


def _share_a_branch(graph: Graph, first: Recurrence, second: Recurrence) -> bool:
    return graph.branches[first.results[0]] == graph.branches[second.results[0]]


def _changes_before(
    graph: Graph, x: str, views: dict[str, View], below: list[Recurrence]
) -> list[Any]:
    """The nodes on the way from the nearest recurrences to `x` that `views` did not follow."""
    known = views.keys() | {result for item in below for result in item.results}
    between = graph.upstream(x, stop=known) - known
    reached, changes = set(known), []
    for node in graph.nodes:
        if not between.isdisjoint(node.output) and not reached.isdisjoint(node.input):
            reached.update(node.output)
            changes.append(node)
    return changes


def _mismatch(graph: Graph, chain: Chain, view: View, upper: Recurrence) -> str:
    """Why one call cannot run `upper` on top of the chain whose output it reads, if it cannot."""
    if view.axes != view.laid_out(upper.x_layout).axes:
        return f"it reads the output of {view.source.name!r} with the axes in another order"
    if upper.counted_steps(graph) != view.source.counted_steps(graph):
        return f"its sequence_lens differ from those of {view.source.name!r}"
    if any(_depends_on(graph, state, chain) for _, state in upper.states):
        return "its initial state is computed from a layer below it"
    return ""


def _depends_on(graph: Graph, name: str, recurrences: list[Recurrence]) -> bool:
    return not graph.upstream(name).isdisjoint(r for item in recurrences for r in item.results)


def _check_state(graph: Graph, recurrence: Recurrence, role: str, state: str, named: bool) -> None:
    """The layers start from zeros or from what the caller gives, so nothing else may go unsaid."""
    width = (graph.shape(state) or [recurrence.units])[-1]
    if width != recurrence.units and not graph.is_free(width):
        raise refusal(
            str(recurrence),
            f"an {role} of {width} features",
            f"hidden_size={recurrence.units}. PyTorch exports an LSTM with proj_size so, without "
            "its projection: use from_torch",
        )
    for origin in graph.origins(state):
        elements = graph.elements(origin)
        if origin in graph.inputs or (elements is not None and not elements.any()):
            continue
        if origin in graph.fixed or elements is not None:
            what = f"a non-zero constant initial state ({role})"
            raise refusal(str(recurrence), what, "zeros or an input")
        if not named:
            raise ValueError(
                f"{recurrence} has an {role} that the model computes, as {origin!r}; expected "
                f"name={recurrence.name!r} to import its chain alone, and then state= in each call"
            )
