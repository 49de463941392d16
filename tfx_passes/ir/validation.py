"""What is asked of a model from outside: the invariants, sound constants and a workable size."""

from collections.abc import Iterator

import tensorflow as tf

from tfx_passes.errors import InvalidGraphError, ModelError, RefusedError
from tfx_passes.ir.attrs import Verbatim
from tfx_passes.ir.core import Function, Node
from tfx_passes.ir.load import DERIVED_REGION_ATTRS, paused_gc
from tfx_passes.ir.module import Module
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ir.regions import region_of
from tfx_passes.ir.tensor import Tensor
from tfx_passes.ir.verify import region_problems, verify

DEEPEST_NESTING = 100
MOST_NODES = 5_000_000  # With every call inlined.
LARGEST_CONSTANT = 2**32  # In bytes. A file can declare any size by repeating one value.

_KINDS: dict[str, type | tuple[type, ...]] = {
    "bool": bool,
    "float": float,
    "func": Function,
    "int": int,
    "shape": tf.TensorShape,
    "string": bytes,
    "tensor": Tensor,
    "type": tf.DType,
}


@paused_gc()
def validate(module: Module, skim: bool = False) -> None:
    """Raise ``ModelError`` if the model is damaged, and ``RefusedError`` if it is too large.

    ``skim`` looks only at the calls, branches and loops, and so decodes no other node.
    """
    try:
        functions = module.functions()
        _check_size(functions)
        for node in (n for f in functions for n in f.nodes if not (skim and n.proto)):
            for problem in _problems(node):
                raise InvalidGraphError(
                    f"{node.op} node {node.name!r} in {node.function.name!r}: {problem}"
                )
        if not skim:
            verify(module)
    except InvalidGraphError as error:
        raise ModelError(f"the model is not valid: {error}; export it again") from None


def _check_size(functions: list[Function]) -> None:
    depths: dict[Function, int] = {}
    sizes: dict[Function, int] = {}
    for function in functions:
        callees = [callee for node in function.nodes if not node.proto for callee in node.callees()]
        depths[function] = 1 + max((depths[callee] for callee in callees), default=-1)
        sizes[function] = len(function.nodes) + sum(sizes[callee] for callee in callees)
        if depths[function] > DEEPEST_NESTING:
            raise RefusedError(
                f"calls, loops and branches nest over {DEEPEST_NESTING} deep under "
                f"{function.name!r}; write a long chain of branches as tf.switch_case"
            )
        if sizes[function] > MOST_NODES:
            raise RefusedError(
                f"with its calls written out, {function.name!r} has over {MOST_NODES:,} nodes; "
                "write repeated calls as a loop"
            )


def _problems(node: Node) -> Iterator[str]:
    definition = op_def(node.op)
    try:
        attrs = node.attrs
    except (ModelError, TypeError, ValueError) as error:
        yield f"an attribute cannot be read ({error})"
        return
    if not all(isinstance(value.dtype, tf.DType) for value in node.outputs):
        yield "a result has no valid type"
    region = region_of(node)
    for name, kind in definition.attr_types.items() if definition else ():
        if region and name in DERIVED_REGION_ATTRS:
            continue
        if name not in attrs:
            yield f"it lacks the attribute {name!r}"
        value, is_list = attrs[name], kind.startswith("list(")
        if kind == "func" and isinstance(value, Verbatim) and not region:
            continue
        items = value if is_list and isinstance(value, tuple) else [value]
        wanted = _KINDS.get(kind.removeprefix("list(").removesuffix(")"), ())
        if is_list != isinstance(value, tuple) or not all(isinstance(i, wanted) for i in items):
            yield f"its attribute {name!r} is not of type {kind}"
        elif definition and not definition.allows(name, value):
            yield f"the op does not take {name}={value!r}"
    for port in definition.inputs if definition else ():
        if port.number_attr and attrs[port.number_attr] > len(node.inputs):
            yield f"it has fewer operands than {port.number_attr}={attrs[port.number_attr]}"
    if region:
        yield from region_problems(region)
    if node.op == "Const":
        tensor: Tensor = attrs["value"]
        if not tensor.is_sound or tensor.dtype != node.output.dtype:
            yield "its value does not fit its type and shape"
        if tensor.nbytes > LARGEST_CONSTANT:
            raise RefusedError(
                f"the constant {node.name!r} takes {tensor.nbytes:,} bytes, and the limit is "
                f"{LARGEST_CONSTANT:,}; make it with tf.fill"
            )
