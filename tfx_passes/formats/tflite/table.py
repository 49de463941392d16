"""The table of readers: for each op of TFLite, the same in TensorFlow's ops."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import tensorflow as tf

_F = TypeVar("_F", bound=Callable[..., Any])
Order = tuple[int, ...] | None
# As the schema numbers them.
ACTIVATIONS: dict[int, Callable[[tf.Tensor], tf.Tensor]] = {
    0: lambda x: x,
    1: tf.nn.relu,
    2: lambda x: tf.clip_by_value(x, -1, 1),
    3: tf.nn.relu6,
    4: tf.tanh,
}


@dataclass(frozen=True)
class Reader:
    """``read`` takes the operator and its operands, of which a missing one is None."""

    read: Callable[..., Any]
    # The operands that become variables if they are constant, and how their axes are reordered.
    weights: Mapping[int, Order] = field(default_factory=dict)
    # It deals with the activation itself, and gets its state as variables.
    is_recurrent: bool = False


READERS: dict[str, Reader] = {}


def reads(
    kinds: str, weights: Mapping[int, Order] | None = None, is_recurrent: bool = False
) -> Callable[[_F], _F]:
    def enter(read: _F) -> _F:
        READERS.update(dict.fromkeys(kinds.split(), Reader(read, weights or {}, is_recurrent)))
        return read

    return enter
