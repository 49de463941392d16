"""Since when TensorFlow has each op, attribute and type. A release is known by its minor number.

A line of the table has a release, some ops, and what they gained in it: ``op`` (the op itself),
``kernel`` (one for the CPU), ``NAME=`` (an attribute) or ``NAME=VALUE``. The op ``*`` gains types.
"""

import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfx_passes.ir import attrs as attr_codec
from tfx_passes.releases.measured import GRAPH_VERSIONS, TABLE

OLDEST, NEWEST = min(GRAPH_VERSIONS), max(GRAPH_VERSIONS)
_SINCE = {
    (op, fact): int(release)
    for release, ops, *facts in map(str.split, TABLE.strip().splitlines())
    for op in ops.split(",")
    for fact in facts
}
# Whatever their values, they change no result on a CPU.
_HINTS = frozenset({"debug_name", "grad_a", "grad_b", "grad_x", "grad_y", "sparse_gradient"})
_LIKE_THE_DEFAULT = {"bad_indices_policy": (b"DEFAULT", b"ERROR")}


def parse_release(text: str) -> int:
    match = re.fullmatch(r"2\.(\d+)(\.\d+)?", text)
    if not match or int(match[1]) not in GRAPH_VERSIONS:
        raise ValueError(f"give a release from to=2.{OLDEST} to to=2.{NEWEST}, not {text!r}")
    return int(match[1])


def since(op: str, fact: str) -> int:
    return _SINCE.get((op, fact), OLDEST)


def is_dispensable(op: str, name: str, value: Any, release: int) -> bool:
    """Whether ``release`` lacks this attribute, and does the same without it."""
    if since(op, f"{name}=") <= release:
        return False
    if name in _HINTS or value in _LIKE_THE_DEFAULT.get(name, ()):
        return True
    defaults = attr_codec.defaults(op)
    return name in defaults and defaults[name] == value


def needs_of(op: str, attrs: Mapping[str, Any]) -> dict[str, int]:
    """What of a node is newer than the oldest release, with the release that brought it."""
    found = {fact: since(op, fact) for fact in ("op", "kernel")}
    for name, value in attrs.items():
        found[f"{name}="] = since(op, f"{name}=")
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, tf.DType | bytes):
                text = (
                    item.decode(errors="replace")
                    if isinstance(item, bytes)
                    else item.base_dtype.name
                )
                age = since("*", text) if isinstance(item, tf.DType) else OLDEST
                found[f"{name}={text}"] = max(since(op, f"{name}={text}"), age)
    return {fact: release for fact, release in found.items() if release > OLDEST}


def in_words(op: str, fact: str) -> str:
    if fact in ("op", "kernel"):
        return f"the op {op}" if fact == "op" else f"a CPU kernel for {op}"
    return f"the attribute {fact[:-1]!r} of {op}" if fact.endswith("=") else f"{op} with {fact}"
