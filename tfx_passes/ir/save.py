"""From the IR to GraphDef and FunctionDef protos. The IR is left as it was."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfx_passes.errors import RefusedError
from tfx_passes.ir import attrs as attr_codec
from tfx_passes.ir.attrs import encode
from tfx_passes.ir.core import DIRECT_CALL, Function, Node, Value
from tfx_passes.ir.load import paused_gc
from tfx_passes.ir.module import Module, callees_first
from tfx_passes.ir.names import Namer
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ir.regions import CALL_OPS, STATEFUL_VARIANT, Branch, Loop, Region, region_of
from tfx_passes.ir.tensor import Tensor

PROTO_LIMIT = 2**31 - 1
LEFT_OUT = "_tfx_left_out"
_ALIAS = re.compile(r"Identity(_\d+)?")  # Writing and loading give these to a function's results.


def save_graph(
    module: Module,
    graph_def: GraphDef,
    strip_defaults: bool = False,
    left_out: list[Tensor] | None = None,
) -> dict[Node, str]:
    """Add the module's nodes and library to ``graph_def``; return the name each node was given.

    Pinned nodes keep their names, and each result can be fetched by its entry in
    ``result_names``, whatever computes it now.

    With ``left_out``, new large constants are not read but appended to it. In place of its value,
    each such node gets the attribute ``LEFT_OUT`` with its index there.
    """
    functions = module.functions()
    _check_size(functions)
    with paused_gc():
        library = [f for f in functions if f is not module.graph]
        saver = _LibrarySaver(library, module.exported, strip_defaults, left_out)
        saver.save(graph_def.library)
        for op_type, function in module.gradients.items():
            graph_def.library.registered_gradients.add(
                registered_op_type=op_type, gradient_func=saver.names[function]
            )
        for function, gradient in module.function_gradients.items():
            graph_def.library.gradient.add(
                function_name=saver.names[function], gradient_func=saver.names[gradient]
            )
        return _save_top_level(module.graph, saver, graph_def)


def save_library(
    root: Function, library: FunctionDefLibrary, others: list[Function]
) -> dict[Function, str]:
    """Add ``root``, ``others`` and their callees to ``library``; return their names."""
    functions = callees_first([root, *others])
    _check_size(functions)
    with paused_gc():
        saver = _LibrarySaver(functions, [root, *others])
        saver.save(library)
    return saver.names


def _check_size(functions: list[Function]) -> None:
    constants = [n for f in functions for n in f.nodes if n.op == "Const" and n.proto is None]
    total = sum(node.attrs["value"].stored_bytes for node in constants)
    if total > PROTO_LIMIT:
        largest = max(constants, key=lambda node: node.attrs["value"].stored_bytes)
        raise RefusedError(
            f"the constants would take {total / 2**30:.1f} GB (the largest is {largest.name!r}), "
            "but a graph holds 2 GB at most; keep the weights in variables, as the targets "
            "'tf' and 'xla' do"
        )


def _argument_name(hint: str) -> str:
    name = re.sub(r"[^a-z0-9_]", "_", hint.lower())
    return name if name[:1].isalpha() else f"a{name}"


class _LibrarySaver:
    """Names functions and writes them, callees first."""

    def __init__(
        self,
        functions: list[Function],
        keep_names: Iterable[Function],
        strip_defaults: bool = False,
        left_out: list[Tensor] | None = None,
    ) -> None:
        self.strip_defaults = strip_defaults
        self.left_out = left_out
        self.functions = functions
        namer = Namer()
        self.names = {f: namer.claim(f.name) for f in keep_names}
        self.names |= {f: namer.claim(f.name) for f in functions if f not in self.names}
        self.result_names: dict[Function, list[str]] = {}
        self.stateful: set[Function] = set()
        # The first part of the name of each node of a function; seldom needed.
        self.scopes: dict[Function, Callable[[], set[str]]] = {}

    def save(self, library: FunctionDefLibrary) -> None:
        for function in self.functions:
            self._save_function(function, library.function.add())

    def _save_function(self, function: Function, fdef: FunctionDef) -> None:
        signature = fdef.signature
        signature.name = self.names[function]
        for key, value in function.attrs.items():
            encode(value, fdef.attr[key], self.names)
        encode([param.shape for param in function.params], fdef.attr["_input_shapes"], {})

        namer = Namer()
        names = {node: namer.claim(node.name) for node in function.nodes if node.pinned}
        for index, param in enumerate(function.params):
            hint = param.node.name
            names[param.node] = namer.claim(hint if param.node.pinned else _argument_name(hint))
            _declare(signature.input_arg.add(), names[param.node], param)
            attrs = dict(param.node.attrs)
            if param.dtype != tf.resource:
                attrs["_output_shapes"] = [param.shape]
            for key, value in attrs.items():
                encode(value, fdef.arg_attr[index].attr[key], self.names)
        _name_the_rest(function, names, namer)
        self.avoid_inlined_names(names, namer, fixed=())
        self.scopes[function] = functools.cache(
            lambda: {name.partition("/")[0] for name in names.values()}
        )

        writer = _NodeWriter(self, names, function.params, in_function=True)
        writer.write(function.nodes, fdef.node_def)
        self._save_results(function, fdef, writer, namer)
        for node in function.exit.controls:
            if node in function.nodes:
                signature.control_output.append(names[node])
                fdef.control_ret[names[node]] = names[node]
        if writer.saw_state:
            self.stateful.add(function)
        signature.is_stateful = writer.saw_state or function.declared_stateful

    def avoid_inlined_names(
        self, names: dict[Node, str], namer: Namer, fixed: Collection[Node]
    ) -> None:
        """Rename ``call/x`` beside a call whose function has an ``x``.

        Grappler inlines under just such names, and aborts the process if one is taken.
        """
        calls = [node for node in names if node.op in CALL_OPS]
        while calls:
            taken = {names[call]: self.scopes[call.attrs["f"]] for call in calls}
            clashing = [
                node
                for node, name in names.items()
                if "/" in name and _clashes(name, taken) and not (node.pinned or node in fixed)
            ]
            for node in clashing:
                names[node] = namer.claim(names[node].replace("/", "_"))
            if not clashing:
                return

    def _save_results(
        self, function: Function, fdef: FunctionDef, writer: _NodeWriter, node_namer: Namer
    ) -> None:
        namer = Namer(arg.name for arg in fdef.signature.input_arg)
        self.result_names[function] = []
        hints, seen = function.result_names, set(function.params)
        for slot, value in enumerate(function.results):
            name = namer.claim(hints[slot] if slot < len(hints) else "result")
            self.result_names[function].append(name)
            _declare(fdef.signature.output_arg.add(), name, value)
            reference = writer.references[value]
            passes_through = slot < len(function.params) and function.params[slot] is value
            # While's gradient takes any parameter among the results for a loop invariant, and
            # tells results apart by identity.
            if value in seen and not passes_through and value.dtype != tf.resource:
                alias = node_namer.claim("Identity")
                _write_alias(fdef.node_def.add(), alias, [value], [reference])
                reference = f"{alias}:output:0"
            seen.add(value)
            fdef.ret[name] = reference


def _name_the_rest(function: Function, names: dict[Node, str], namer: Namer) -> None:
    nodes = [node for node in function.nodes if node not in names]
    names.update(zip(nodes, namer.claim_all([node.name for node in nodes]), strict=True))


def _clashes(name: str, taken: Mapping[str, Callable[[], set[str]]]) -> bool:
    prefix, *parts = name.split("/")
    for part in parts:
        if prefix in taken and (part in taken[prefix]() or _ALIAS.fullmatch(part)):
            return True
        prefix = f"{prefix}/{part}"
    return False


def _declare(arg: Any, name: str, value: Value) -> None:
    arg.name, arg.type = name, value.dtype.base_dtype.as_datatype_enum
    for dtype, shape in value.handle_data or value.source().handle_data:
        arg.handle_data.add(dtype=dtype.as_datatype_enum, shape=shape.as_proto())


def _write_alias(proto: Any, name: str, values: list[Value], references: list[str]) -> None:
    dtypes = [value.dtype.base_dtype for value in values]
    proto.name, proto.op = name, "Identity" if len(values) == 1 else "IdentityN"
    proto.input.extend(references)
    encode(dtypes[0] if len(values) == 1 else dtypes, proto.attr["T"], {})
    encode([value.shape for value in values], proto.attr["_output_shapes"], {})


def _save_top_level(
    graph: Function, library: _LibrarySaver, graph_def: GraphDef
) -> dict[Node, str]:
    fetched: dict[str, dict[int, Value]] = {}
    for tensor_name, value in zip(graph.result_names, graph.results, strict=True):
        name, _, index = tensor_name.partition(":")
        fetched.setdefault(name, {})[int(index or 0)] = value

    namer = Namer()
    names = {node: namer.claim(node.name) for node in graph.nodes if node.pinned}
    aliases = {}
    for name, values in fetched.items():
        node = next(iter(values.values())).node
        in_place = all(v.node is node and v.index == index for index, v in values.items())
        if in_place and node.name == name:
            names[node] = names.get(node) or namer.claim(name)
        else:
            aliases[namer.claim(name)] = values
    fixed = set(names)
    _name_the_rest(graph, names, namer)
    library.avoid_inlined_names(names, namer, fixed)

    writer = _NodeWriter(library, names, [], in_function=False)
    writer.write(graph.nodes, graph_def.node)
    for name, values in aliases.items():
        filler = next(iter(values.values()))
        padded = [values.get(index, filler) for index in range(max(values) + 1)]
        _write_alias(graph_def.node.add(), name, padded, [writer.references[v] for v in padded])
    return names


class _NodeWriter:
    """Writes the nodes of one function."""

    def __init__(
        self,
        library: _LibrarySaver,
        names: Mapping[Node, str],
        params: list[Value],
        in_function: bool,
    ) -> None:
        self.library = library
        self.names = names
        self.in_function = in_function
        self.references = {param: names[param.node] for param in params}
        self.saw_state = False

    def write(self, nodes: Mapping[Node, None], protos: Any) -> None:
        names, references = self.names, self.references
        definitions = {op: op_def(op) for op in {node.op for node in nodes}}
        self.saw_state = any(d is not None and d.is_stateful for d in definitions.values())
        suffixes = {
            op: f":{d.outputs[0].name}:0" if self.in_function else ""
            for op, d in definitions.items()
            if d is not None and len(d.outputs) == 1 and d.outputs[0].is_single
        }
        for node in nodes:
            if node.op in suffixes:  # Most nodes.
                references[node.outputs[0]] = names[node] + suffixes[node.op]
            else:
                self._name_outputs(node)
        colocated = []
        for node in nodes:
            proto = protos.add()
            if node.proto is None:
                self._encode(node, proto)
            else:
                proto.CopyFrom(node.proto)
                proto.ClearField("input")
            proto.name, proto.device = names[node], node.device
            inputs = list(map(references.__getitem__, node.inputs))
            if node.controls:
                inputs += ["^" + names[before] for before in node.controls]
            proto.input.extend(inputs)
            if "_class" in proto.attr:
                colocated.append(proto)
        present = set(names.values()) if colocated else set()
        for proto in colocated:
            _drop_stale_colocations(proto, present)

    def _name_outputs(self, node: Node) -> None:
        name, definition = self.names[node], op_def(node.op)
        if not self.in_function:
            for value in node.outputs:
                self.references[value] = f"{name}:{value.index}" if value.index else name
            return
        if definition is None:
            ports = [f"{port}:0" for port in self.library.result_names[node.attrs["f"]]]
        elif len(definition.outputs) == 1:
            port = definition.outputs[0].name
            for value in node.outputs:
                self.references[value] = f"{name}:{port}:{value.index}"
            return
        else:
            ports = [
                f"{port.name}:{position}"
                for port in definition.outputs
                for position in range(1 if port.is_single else len(port.dtypes(node.attrs)))
            ]
        for value, port in zip(node.outputs, ports, strict=True):
            self.references[value] = f"{name}:{port}"

    def _encode(self, node: Node, proto: Any) -> None:
        op, attrs, left_out = node.op, dict(node.attrs), self.library.left_out
        if not self.library.stateful.isdisjoint(node.callees()):
            self.saw_state = True
            op = STATEFUL_VARIANT.get(op, op)
        if op == DIRECT_CALL:
            op = self.library.names[attrs.pop("f")]
        elif region := region_of(node):
            attrs |= region_attrs(region)
        elif op == "Const" and left_out is not None and attrs["value"].is_large_array:
            attrs[LEFT_OUT] = len(left_out)
            left_out.append(attrs.pop("value"))
        proto.op = op
        if any(value.shape.rank is not None for value in node.outputs):
            attrs["_output_shapes"] = [value.shape for value in node.outputs]
        # Leaving defaults out lets an older TensorFlow load the model.
        defaults = attr_codec.defaults(node.op) if self.library.strip_defaults else {}
        for key, value in attrs.items():
            if key not in defaults or defaults[key] != value or isinstance(value, tf.TensorShape):
                encode(value, proto.attr[key], self.library.names)


def region_attrs(region: Region) -> dict[str, Any]:
    """The type and shape attributes that a region's operands and results imply."""
    operands = tuple(value.dtype.base_dtype for value in region.operands)
    if isinstance(region, Loop):
        return {"T": operands, "output_shapes": tuple(p.shape for p in region.body.params)}
    outputs = region.node.outputs
    attrs: dict[str, Any] = {"Tin": operands, "Tout": tuple(value.dtype for value in outputs)}
    if isinstance(region, Branch):
        attrs["output_shapes"] = tuple(value.shape for value in outputs)
        if not region.is_case:
            attrs["Tcond"] = region.selector.dtype.base_dtype
    return attrs


def _drop_stale_colocations(proto: Any, present: set[str]) -> None:
    groups = proto.attr["_class"].list.s
    kept = [group for group in groups if group.decode().removeprefix("loc:@") in present]
    if kept:
        groups[:] = kept
    else:
        del proto.attr["_class"]
