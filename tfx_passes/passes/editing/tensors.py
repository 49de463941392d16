"""Finding the tensor that a user names, however deep in calls it lies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.analysis.effects import is_handle
from tfx_passes.errors import RefusedError, UsageError, suggestion
from tfx_passes.ir import (
    Call,
    Function,
    Loop,
    Module,
    Node,
    Signature,
    Value,
    ancestors,
    clone_function,
    region_of,
)
from tfx_passes.ir.names import Namer, as_node_name
from tfx_passes.ops.tf1 import NESTING, NEXT_ITERATIONS
from tfx_passes.ops.traits import FEEDS
from tfx_passes.passes.cleanup.keep_signatures import fetched_nodes

_SHOWN = 4


@dataclass(frozen=True)
class Site:
    """A node, and the nodes that run the functions around it, outermost first."""

    node: Node
    around: tuple[Node, ...]
    path: str


@dataclass(frozen=True)
class Located:
    """A tensor that is computed once in each call of a signature."""

    site: Site
    index: int

    @property
    def value(self) -> Value:
        return self.site.node.outputs[self.index]

    @property
    def name(self) -> str:
        return f"{self.site.path}:{self.index}"

    @property
    def default_key(self) -> str:
        text = self.site.node.name + (f"_{self.index}" if self.index else "")
        key = re.sub(r"\W", "_", text, flags=re.ASCII)
        return key if key[0].isalpha() else f"tensor{key}"


def locate(module: Module, signature: Signature, text: str, asker: str) -> Located | None:
    """The tensor ``NODE`` or ``NODE:INDEX``, or None if the signature has no such node.

    ``NODE`` is a node's name, after the names of the calls that lead to it; any number of
    leading parts can be left out while one node fits.
    """
    name, _, index = text.partition(":")
    sites = [site for site in _sites(module, signature) if f"/{site.path}".endswith(f"/{name}")]
    sites = (
        [site for site in sites if site.path == name and not site.around]
        or [site for site in sites if site.path == name]
        or [site for site in sites if site.node.name == name]
        or sites
    )
    if not sites:
        return None
    if len(sites) > 1:
        paths = sorted(f"{site.path}:{index or 0}" for site in sites)
        shown = ", ".join(map(repr, paths[:_SHOWN])) + (", ..." if paths[_SHOWN:] else "")
        raise UsageError(
            f"{asker}: {name!r} is computed in {len(sites)} places; write one of {shown}"
        )
    (site,) = sites
    count = len(site.node.outputs)
    if not (index or "0").isdecimal() or int(index or 0) >= count:
        raise UsageError(f"{asker}: there is no tensor {text!r}: that node has {count} outputs")
    located = Located(site, int(index or 0))
    if reason := _why_unreachable(located):
        raise RefusedError(f"{asker}: {located.name!r} {reason}")
    return located


def unknown_tensor(module: Module, signatures: list[Signature], text: str, asker: str) -> Exception:
    """The error for a name that ``locate`` found in none of the signatures."""
    name = text.partition(":")[0]
    nodes = {site.node.name for s in signatures for site in _sites(module, s) if site.node.outputs}
    parts = name.count("/") + 1  # The user may have left the scopes out.
    tails = {"/".join(node.split("/")[-parts:]) for node in nodes}
    hint = suggestion(name, nodes | tails | {key for s in signatures for key in s.outputs})
    return UsageError(f"{asker}: no signature computes a node {name!r}. {hint}")


def _sites(module: Module, signature: Signature) -> Iterator[Site]:
    graph, served = module.graph, ancestors(fetched_nodes(module, signature))
    # A TF1 graph may compute more from the same inputs than the signature returns.
    top = [node for node in _computable(module, signature) if node in served or not node.callees()]
    calls = [node for node in top if isinstance(region_of(node), Call)]
    pending: list[tuple[Node, tuple[Node, ...], str]] = [(node, (), node.name) for node in top]
    while pending:
        node, around, path = pending.pop()
        yield Site(node, around, path)
        # Leaving out the call that a signature consists of makes paths alike in all signatures.
        prefix = "" if node.function is graph and calls == [node] else f"{path}/"
        for callee in node.callees():
            pending += [(inner, (*around, node), prefix + inner.name) for inner in callee.nodes]


def _computable(module: Module, signature: Signature) -> list[Node]:
    """The top-level nodes that need nothing but the signature's inputs."""
    given = {*(value.node for value in signature.inputs.values()), *module.setup}
    lacking: set[Node] = set()
    for node in module.graph.sorted_nodes():
        is_unfed = node.op in FEEDS and not node.inputs
        if node not in given and (is_unfed or not lacking.isdisjoint(node.predecessors())):
            lacking.add(node)
    return [node for node in module.graph.nodes if node not in lacking]


def _why_unreachable(located: Located) -> str | None:
    site = located.site
    for node in site.around:
        region = region_of(node)
        if isinstance(region, Loop):
            return (
                f"is inside the loop {node.name!r} and has a value for each iteration; name "
                f"one of the loop's {len(node.outputs)} outputs, such as '{node.name}:"
                f"{len(node.outputs) - 1}', or a tensor before or after it"
            )
        if not isinstance(region, Call):
            return (
                f"is inside the {node.op} {node.name!r} and is not always computed; name one "
                f"of its outputs, such as '{node.name}:0', or a tensor before or after it"
            )
    if any(map(_is_inside_v1_control_flow, (*site.around, site.node))):
        return (
            "is inside a TF1 loop or cond; name its Exit or Merge, or a tensor before or after it"
        )
    if is_handle(located.value) or located.value.dtype == tf.variant:
        return "is a variable, a table or a list, not an array; name a node that reads it"
    return None


def _is_inside_v1_control_flow(target: Node) -> bool:
    depths: dict[Node, int] = {}
    for node in target.function.sorted_nodes():
        before = list(node.predecessors())
        depths[node] = max((depths.get(other, 0) for other in before), default=0)
        if not any(other.op in NEXT_ITERATIONS for other in before):
            depths[node] += NESTING.get(node.op.removeprefix("Ref"), 0)
    return depths[target] > 0


def own_callees(located: Located, skip: int = 0) -> Located:
    """Copy the functions around the tensor, but for the first ``skip``, so they can be edited."""
    chain = [*located.site.around, located.site.node]
    for level in range(skip, len(chain) - 1):
        shared: Function = chain[level].attrs["f"]
        copy = chain[level].attrs["f"] = clone_function(shared)
        for mark in ("_implements", "api_implements"):  # It no longer does just that.
            copy.attrs.pop(mark, None)
        chain[level + 1] = dict(zip(shared.nodes, copy.nodes, strict=True))[chain[level + 1]]
    return Located(Site(chain[-1], tuple(chain[:-1]), located.site.path), located.index)


def free_node_name(graph: Function, hint: str) -> str:
    """A name like ``hint`` that means nothing yet in the top-level graph."""
    fetched = (name.partition(":")[0] for name in graph.result_names)
    return Namer([*fetched, *(node.name for node in graph.nodes)]).claim(as_node_name(hint))


def add_result(graph: Function, value: Value, tensor_name: str) -> int:
    graph.result_names.append(tensor_name)
    graph.exit.add_input(value)
    return len(graph.results) - 1
