"""Shapes through tensor lists, optionals and variables, which shape functions barely track."""

from collections.abc import Callable, Sequence
from functools import reduce

import tensorflow as tf

from tfx_passes.analysis.shapes.facts import (
    UNKNOWN,
    Dim,
    Entries,
    Fact,
    Store,
    Symbol,
    join,
    join_stores,
    of_shape,
)
from tfx_passes.ir import Node
from tfx_passes.ops.lists import ELEMENT_SHAPE_OPERAND
from tfx_passes.ops.registry import RulesByOp

Rule = Callable[[Node, Sequence[Fact]], list[Fact]]
_RULES = RulesByOp[Rule]()


def container_results(node: Node, operands: Sequence[Fact]) -> list[Fact] | None:
    """The facts of the results, or None if ``node`` is an op on plain tensors."""
    if node.op in _RULES:
        return _RULES[node.op](node, operands)
    if not node.inputs or node.inputs[0].dtype is not tf.variant:
        return None
    if node.op in ("ZerosLike", "AddN"):
        total = reduce(join, operands)
        return [_without_values(total)]
    if node.op == "Pack" and all(fact.dims == () for fact in operands):
        return [Fact((len(operands),), store=Store(tuple(operands)))]
    if node.op == "Unpack":
        return _components(node, operands)
    return None


def hinted_dims(element_shape: Fact) -> Entries | None:
    """What an ``element_shape`` operand asks for; None for a wildcard."""
    if element_shape.contents is None or element_shape.dims == ():
        return None
    return tuple(None if isinstance(e, int) and e < 0 else e for e in element_shape.contents)


def _holding(store: Store | None) -> Fact:
    return Fact((), store=store)


def _without_values(fact: Fact) -> Fact:
    store = fact.store and fact.store._replace(items=tuple(map(_without_values, fact.store.items)))
    return Fact(fact.dims, store=store)


def _rows(tensor: Fact) -> tuple[Dim | None, Fact]:
    """The count and the fact of a tensor's rows."""
    return (tensor.dims[0], Fact(tensor.dims[1:])) if tensor.dims else (None, UNKNOWN)


def _stacked(count: Dim | None, element: Fact) -> Fact:
    return UNKNOWN if element.dims is None else Fact((count, *element.dims))


def _with_item(store: Store | None, item: Fact) -> Store | None:
    return store and store._replace(items=(reduce(join, store.items, item),))


def _grown(store: Store | None, leaves_gaps: bool) -> Store | None:
    return store and store._replace(length=None, has_unset=store.has_unset or leaves_gaps)


def _element(node: Node, operands: Sequence[Fact]) -> Fact:
    """What reading gives: a written element, or zeros in the shape that was asked for."""
    store = operands[0].store
    hint = hinted_dims(operands[ELEMENT_SHAPE_OPERAND[node.op]])
    if store is None:
        return (
            UNKNOWN
            if hint is None
            else Fact(tuple(d if isinstance(d, int) else None for d in hint))
        )
    declared = hinted_dims(store.declared) if store.declared else None
    if hint is None or (declared is not None and len(declared) != len(hint)):
        hint = declared
    elif declared is not None:
        hint = tuple(b if a is None else a for a, b in zip(hint, declared, strict=True))
    if not store.items:
        return Fact(hint)
    item = store.items[0]
    if item.dims is None or hint is None or len(hint) != len(item.dims):
        return _without_values(item) if store.has_unset else item
    if not store.has_unset:
        return item
    # A symbolic hint may be -1, so a written dimension is kept only where the two agree.
    dims = tuple(
        written if wanted in (None, written) else None if isinstance(wanted, Symbol) else wanted
        for written, wanted in zip(item.dims, hint, strict=True)
    )
    static_conflict = any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(item.dims, hint, strict=True)
    )
    return Fact(None if static_conflict else dims, store=item.store)


@_RULES.enter("TensorListReserve", "EmptyTensorList")
def _new_list(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    reserved = node.op == "TensorListReserve"
    length = operands[1].scalar if reserved else 0
    return [_holding(Store((), length, length != 0, operands[0]))]


@_RULES.enter("TensorListFromTensor", "TensorListScatter", "TensorListScatterV2", "TensorListSplit")
def _list_of_tensor(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    count, item = _rows(operands[0])
    declared = operands[ELEMENT_SHAPE_OPERAND[node.op]]
    if node.op == "TensorListSplit":
        return [_holding(Store((_stacked(None, item),), _rows(operands[2])[0], False, declared))]
    whole = node.op == "TensorListFromTensor"
    return [_holding(Store((item,), count if whole else None, not whole, declared))]


@_RULES.enter("TensorListSetItem")
def _set_item(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    store = _with_item(operands[0].store, operands[2])
    grows = node.attrs.get("resize_if_index_out_of_bounds")
    return [_holding(_grown(store, True) if grows else store)]


@_RULES.enter("TensorListPushBack")
def _push(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    return [_holding(_grown(_with_item(operands[0].store, operands[1]), False))]


@_RULES.enter("TensorListScatterIntoExistingList")
def _scatter(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    return [_holding(_grown(_with_item(operands[0].store, _rows(operands[1])[1]), True))]


@_RULES.enter("TensorListResize")
def _resize(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    store = _grown(operands[0].store, True)
    return [_holding(store and store._replace(length=operands[1].scalar))]


@_RULES.enter("TensorListConcatLists")
def _concat_lists(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    a, b = operands
    if a.dims != () or a.store is None or b.store is None:
        return [Fact(a.dims)]
    return [_holding(_grown(join_stores(a.store, b.store), False))]


@_RULES.enter("TensorListGetItem")
def _get_item(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    return [_element(node, operands)]


@_RULES.enter("TensorListPopBack")
def _pop(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    return [_holding(_grown(operands[0].store, False)), _element(node, operands)]


@_RULES.enter("TensorListStack")
def _stack(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    store, count = operands[0].store, node.attrs["num_elements"]
    return [_stacked(count if count >= 0 else store and store.length, _element(node, operands))]


@_RULES.enter("TensorListGather")
def _gather(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    return [_stacked(_rows(operands[1])[0], _element(node, operands))]


@_RULES.enter("TensorListConcat", "TensorListConcatV2")
def _concat(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    store = operands[0].store
    item = store.items[0] if store and store.items else UNKNOWN
    return [_stacked(None, _rows(item)[1]), Fact((store and store.length,))]


@_RULES.enter("TensorListLength")
def _length(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    store = operands[0].store
    return [Fact((), (store and store.length,))]


@_RULES.enter("TensorListElementShape")
def _element_shape(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    declared = operands[0].store and operands[0].store.declared
    return [Fact(declared.dims, declared.contents) if declared else UNKNOWN]


@_RULES.enter("OptionalFromValue", "OptionalNone")
def _optional(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    return [_holding(Store(tuple(operands)))]


@_RULES.enter("OptionalGetValue", "ReadVariableOp")
def _components(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    store = operands[0].store
    if store and len(store.items) == len(node.outputs):
        return list(store.items)
    return [UNKNOWN] * len(node.outputs)


@_RULES.enter("VarHandleOp")
def _variable(node: Node, operands: Sequence[Fact]) -> list[Fact]:
    return [_holding(Store((of_shape(node.attrs["shape"]),)))]
