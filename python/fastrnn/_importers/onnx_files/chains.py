"""Joins a model's recurrences into stacks, and reads the one that is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

from ..._layers import Layer
from ..common import refusal
from .graph import Graph, operator_of
from .nodes import GATES, recurrent_nodes
from .recurrence import Recurrence
from .unrolled import unrolled_layers
from .views import View, trace_views

Chain: TypeAlias = list[Recurrence]  # From the bottom up.


def read_chain(graph: Graph, name: str | None) -> list[Layer]:
    recurrences = recurrent_nodes(graph) + unrolled_layers(graph)
    chains, breaks = _find_chains(graph, recurrences)
    listing = "".join(f"\n  {' -> '.join(repr(item.name) for item in chain)}" for chain in chains)
    if name is None:
        for what in _unreadable(graph, recurrences):
            choice = f", or name= with a node of a chain that it can:{listing}" if chains else ""
            raise refusal("the model", what, f"RNN, GRU and LSTM nodes in the main graph{choice}")
    if not chains:
        raise ValueError("the model has no recurrent node; expected an RNN, GRU or LSTM")
    picked = [chain for chain in chains if name is None or name in (item.name for item in chain)]
    if len(picked) != 1:
        raise ValueError(
            f"name is {name!r}; expected a node of exactly one of the model's chains:"
            + "".join([listing, *(f"\n{reason}" for reason in breaks)])
        )
    for recurrence in picked[0]:
        _check_lengths(graph, recurrence)
        for role, state in recurrence.states:
            _check_state(graph, recurrence, role, state, named=name is not None)
    return [recurrence.read() for recurrence in picked[0]]


def _find_chains(graph: Graph, recurrences: list[Recurrence]) -> tuple[list[Chain], list[str]]:
    """The longest chains, which share nodes where one feeds several, and why others end."""
    views = trace_views(graph, recurrences)
    position = {name: index for index, name in enumerate(graph.producers)}
    ending_at: dict[Recurrence, Chain] = {}
    breaks = []
    for upper in sorted(recurrences, key=lambda item: position[item.results[0]]):
        chain, reason = [], ""
        if view := views.get(upper.x):
            chain = ending_at[view.source]
            reason = _mismatch(graph, chain, view, upper)
        elif _depends_on(graph, upper.x, list(ending_at)):
            reason = f"its input comes through {operator_of(graph.producers[upper.x])}"
            reason += ", and is not provably one node's whole output"
        if reason:
            breaks.append(f"{upper.name!r} starts a chain because {reason}.")
        ending_at[upper] = [upper] if reason else [*chain, upper]
    lower = {item for chain in ending_at.values() for item in chain[:-1]}
    return [chain for top, chain in ending_at.items() if top not in lower], breaks


def _mismatch(graph: Graph, chain: Chain, view: View, upper: Recurrence) -> str:
    """Why one call cannot run `upper` on top of the chain whose output it reads, if it cannot."""
    if view.axes != view.laid_out(upper.x_layout).axes:
        return f"it reads the output of {view.source.name!r} with the axes in another order"
    if _uncast(graph, upper.lengths) != _uncast(graph, view.source.lengths):
        return f"its sequence_lens differ from those of {view.source.name!r}"
    if any(_depends_on(graph, state, chain) for _, state in upper.states):
        return "its initial state is computed from a layer below it"
    return ""


def _depends_on(graph: Graph, name: str, recurrences: list[Recurrence]) -> bool:
    return not graph.upstream(name).isdisjoint(r for item in recurrences for r in item.results)


def _uncast(graph: Graph, name: str) -> str:
    node = graph.producer(name, "Cast", "Identity")
    return name if node is None else _uncast(graph, node.input[0])


def _check_lengths(graph: Graph, recurrence: Recurrence) -> None:
    if recurrence.lengths in graph.fixed:
        steps = (graph.shape(recurrence.x) or [0, 0])[recurrence.x_layout.split().index("T")]
        for lengths in map(graph.elements, graph.origins(recurrence.lengths)):
            if lengths is None or (lengths != steps).any():
                raise refusal(str(recurrence), "constant sequence_lens", "an input, or every step")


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


def _unreadable(graph: Graph, recurrences: list[Recurrence]) -> Iterator[str]:
    """Signs of recurrent layers that were not found, without which the rest is not the model."""
    found = {result for recurrence in recurrences for result in recurrence.results}
    for node in graph.nodes:
        if not found.isdisjoint(node.output):
            continue
        where = f"{operator_of(node)} node {node.name!r}"
        notes = {item.key: item.value for item in getattr(node, "metadata_props", [])}
        if node.op_type in ("Loop", "Scan") or _hides_recurrence(node):
            yield f"a recurrence in the {where}"
        elif node.op_type in ("Tanh", "Relu") and "nn.modules.rnn." in notes.get("namespace", ""):
            yield f"a cell that was written out as single operators, such as the {where}"


def _hides_recurrence(node: Any) -> bool:
    """Whether it is a vendor's variant, such as DynamicQuantizeLSTM, or has one in a subgraph."""
    inner = (item for attribute in node.attribute for item in attribute.g.node)
    return node.op_type.endswith(tuple(GATES)) or any(map(_hides_recurrence, inner))
