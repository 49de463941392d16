"""A GraphDef as it is written: the oldest release that takes it, and making it fit one."""

from collections.abc import Iterator
from typing import Any

from tfx_passes.errors import RefusedError
from tfx_passes.ir import attrs as attr_codec
from tfx_passes.releases.measured import GRAPH_VERSIONS
from tfx_passes.releases.table import OLDEST, in_words, is_dispensable, needs_of


def _nodes(graph_def: Any) -> Iterator[Any]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def _attrs(node: Any) -> dict[str, Any]:
    """Tensors and functions are not read."""
    return {
        name: None if _is_heavy(value) else attr_codec.decode(value, {})
        for name, value in node.attr.items()
        if not name.startswith("_")
    }


def _is_heavy(value: Any) -> bool:
    return value.WhichOneof("value") in ("tensor", "func") or bool(
        value.list.func or value.list.tensor
    )


def oldest_release(graph_def: Any) -> tuple[int, str | None]:
    """With what keeps the graph from loading in the one before, if we know that release."""
    release, cause = OLDEST, None
    for node in _nodes(graph_def):
        # A release ignores an attribute that it does not know, which is harmless for these.
        attrs = {
            name: value
            for name, value in _attrs(node).items()
            if not is_dispensable(node.op, name, value, OLDEST)
        }
        for fact, needed in needs_of(node.op, attrs).items():
            if needed > release:
                release, cause = needed, f"{in_words(node.op, fact)}, at {node.name!r}"
    return release, cause


def fit_graph(graph_def: Any, release: int | None) -> None:
    """Writing adds nodes and attributes of its own, so this comes last."""
    if release is None:
        return
    for node in _nodes(graph_def):
        for name, value in _attrs(node).items():
            if is_dispensable(node.op, name, value, release):
                del node.attr[name]
    needed, cause = oldest_release(graph_def)
    if needed > release:
        raise RefusedError(
            f"TensorFlow 2.{release} lacks {cause}; if a later pass made that, run 'downgrade' last"
        )
    graph_def.versions.producer = min(graph_def.versions.producer, GRAPH_VERSIONS[release])
