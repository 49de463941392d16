"""The IR as text for people. Equal graphs print alike."""

from typing import Any

import tensorflow as tf

from tfx_passes.errors import printable
from tfx_passes.ir import attrs as attr_codec
from tfx_passes.ir.core import Function, Node, Value
from tfx_passes.ir.module import Module
from tfx_passes.ir.names import Namer
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops.traits import GRADIENT_MARK

_NOISE = ("config_proto", "debug_name")


def format_type(dtype: tf.DType, shape: tf.TensorShape) -> str:
    """For example ``float32[?,4]``; an unknown rank is ``[*]``."""
    dims = "*" if shape.rank is None else ",".join("?" if d is None else str(d) for d in shape)
    return f"{dtype.name}[{dims}]"


def format_module(module: Module) -> str:
    functions = module.functions()[::-1]
    namer = Namer()
    names = {function: namer.claim(function.name) for function in functions}
    return "\n\n".join(format_function(function, names) for function in functions) + "\n"


def format_function(function: Function, function_names: dict[Function, str] | None = None) -> str:
    nodes = function.sorted_nodes()
    namer = Namer()
    names = {n: namer.claim(n.name) for n in (*(param.node for param in function.params), *nodes)}
    function_names = function_names or {}

    def use(value: Value) -> str:
        name = f"%{names.get(value.node, f'<dangling {value.node.name}>')}"
        return name if len(value.node.outputs) == 1 else f"{name}:{value.index}"

    def edges(node: Node) -> str:
        controls = [f"^{names.get(before, before.name)}" for before in node.controls]
        return ", ".join([*map(use, node.inputs), *controls])

    params = ", ".join(f"{use(param)}: {format_type(*param.spec)}" for param in function.params)
    lines = [f"func @{function_names.get(function, function.name)}({params}) {{"]
    for node in nodes:
        line = f"  %{names[node]} = {node.op}({edges(node)}){_attrs(node, function_names)}"
        if node.outputs:
            line += " : " + ", ".join(format_type(*value.spec) for value in node.outputs)
        lines.append(line + (f" on {node.device}" if node.device else ""))
    lines += [f"  return {edges(function.exit)}".rstrip(), "}"]
    return "\n".join(map(printable, lines))


def _attrs(node: Node, function_names: dict[Function, str]) -> str:
    """The attributes that are neither defaults nor plain from the operands and results."""
    definition, defaults = op_def(node.op), attr_codec.defaults(node.op)
    ports = (*definition.inputs, *definition.outputs) if definition else ()
    implied = {name for p in ports for name in (p.type_attr, p.number_attr, p.type_list_attr)}

    def text(value: Any) -> str:
        if isinstance(value, Function):
            return f"@{function_names.get(value, value.name)}"
        if isinstance(value, tuple):
            return f"[{', '.join(map(text, value))}]"
        return value.name if isinstance(value, tf.DType) else str(value)

    shown = [
        f"{key}={text(value)}"
        for key, value in sorted(node.attrs.items())
        if key not in implied
        and key not in _NOISE
        and (key[0] != "_" or key == GRADIENT_MARK)
        and not (key in defaults and defaults[key] == value)
    ]
    return f" {{{', '.join(shown)}}}" if shown else ""
