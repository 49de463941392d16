"""The form of a node: all about it that a consumer may treat differently, as short facts.

For example ``T=float32``, ``padding=SAME``, ``strides=many``, ``rank=4`` and ``fed=filter``.
"""

import functools
from typing import Any

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.ir.op_defs import op_def

Form = frozenset[str]
# Free text, and numbers that mean nothing to a converter.
IGNORED_ATTRS = frozenset({
    "equation", "message", "seed", "seed2", "use_cudnn_on_gpu", "grad_a", "grad_b", "grad_x",
    "grad_y", "sparse_gradient",
})  # fmt: skip
TYPE_ATTRS = ("T", "Tparams", "SrcT", "Ta", "dtype", "Tidx")


def type_attr(node: Node) -> str | None:
    """The attribute with the type that the op computes in."""
    return next((key for key in TYPE_ATTRS if isinstance(node.attrs.get(key), tf.DType)), None)


def form_of(node: Node) -> Form:
    definition = op_def(node.op)
    if definition is None:
        return frozenset()
    attrs = node.attrs
    ranks = [value.shape.rank for value in node.inputs + node.outputs]
    return _form(
        node.op,
        tuple([attrs.get(name) for name in definition.attr_types]),
        max(ranks) if ranks and None not in ranks else None,
        tuple([value.constant() is None for value in node.inputs]),
    )


@functools.lru_cache(maxsize=4096)
def _form(op: str, values: tuple[Any, ...], rank: int | None, is_fed: tuple[bool, ...]) -> Form:
    definition = op_def(op)
    assert definition is not None
    attrs = dict(zip(definition.attr_types, values, strict=True))
    facts = set() if rank is None else {f"rank={rank}"}
    for name in attrs.keys() - IGNORED_ATTRS:
        if (kind := kind_of(attrs[name])) is not None:
            facts.add(f"{name}={kind}")
    ports = [port.name for port in definition.inputs for _ in port.dtypes(attrs)]
    facts.update(f"fed={port}" for port, fed in zip(ports, is_fed, strict=True) if fed)
    return frozenset(facts)


def kind_of(value: Any) -> str | None:
    """Numbers are too many to try each, so they count by their kind; lists by their largest."""
    if isinstance(value, tf.DType):
        return str(value.name)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="replace") or "none"
    if isinstance(value, int):
        return "negative" if value < 0 else "many" if value > 1 else str(value)
    if isinstance(value, float):
        return "negative" if value < 0 else "positive" if value else "0"
    if isinstance(value, tuple) and all(isinstance(item, int) for item in value):
        return kind_of(max(value)) if value else "none"
    return None


def in_words(fact: str) -> str:
    key, _, value = fact.partition("=")
    if key == "fed":
        return f"unless {value!r} is a constant"
    if key == "rank":
        return f"for {value} axes"
    return f"for {value}" if key in TYPE_ATTRS else f"with {fact}"


def read_table(text: str) -> dict[str, Form]:
    """Each line has ops, and then facts that they share. ``rank=1,2`` stands for two."""
    table: dict[str, Form] = {}
    for ops, *groups in map(str.split, text.strip().splitlines()):
        pairs = (group.split("=") for group in groups)
        facts = frozenset(f"{key}={v}" for key, values in pairs for v in values.split(","))
        table.update(dict.fromkeys(ops.split(","), facts))
    return table
