"""From GraphDef and FunctionDef protos to the IR."""

import contextlib
import gc
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfx_passes.errors import InvalidGraphError, ModelError
from tfx_passes.ir import attrs as attr_codec
from tfx_passes.ir.attrs import UNKNOWN_SHAPE, decode, decode_shape
from tfx_passes.ir.core import DIRECT_CALL, Function, Node, Spec, Value
from tfx_passes.ir.op_defs import OpDef, Port, dtype_of, op_def
from tfx_passes.ir.regions import region_of

# A region's operands and results say all of this.
DERIVED_REGION_ATTRS = ("T", "Tin", "Tout", "Tcond", "output_shapes")
# Up to this GraphDef version, an empty shape on a Placeholder meant "any shape".
_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21


@contextlib.contextmanager
def paused_gc() -> Iterator[None]:
    """The collector would scan the growing graph again and again, and find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def load_graph(graph_def: GraphDef) -> tuple[Function, dict[str, Function]]:
    """The top-level graph, as yet without results, and the library by name."""
    library = load_library(graph_def.library)
    graph = Function("graph")
    with paused_gc():
        _Loader(graph, library, in_function=False).load_nodes(graph_def.node)
    if graph_def.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS:
        for node in graph.nodes:
            if node.op == "Placeholder" and node.attrs["shape"].rank == 0:
                node.attrs["shape"] = UNKNOWN_SHAPE
    return graph, library


def load_library(proto: FunctionDefLibrary) -> dict[str, Function]:
    definitions = {fdef.signature.name: fdef for fdef in proto.function}
    with paused_gc():
        library, result_dtypes, result_handles = {}, {}, {}
        for name, fdef in definitions.items():
            try:
                library[name] = _declare(fdef)
                result_dtypes[name] = [dtype_of(arg.type) for arg in fdef.signature.output_arg]
                result_handles[name] = [_handle_data(arg) for arg in fdef.signature.output_arg]
            except (KeyError, TypeError, ValueError) as error:
                raise ModelError(
                    f"function {name!r} has an invalid signature ({error}); export the model again"
                ) from None
        for name, fdef in definitions.items():
            _Loader(library[name], library, True, result_dtypes).load_body(fdef)
            for value, handle in zip(library[name].results, result_handles[name], strict=False):
                value.handle_data = value.handle_data or handle
    for entry in proto.gradient:
        if entry.function_name in library:
            library[entry.function_name].sealed = True
    return library


def _handle_data(arg: Any) -> tuple[Spec, ...]:
    return tuple((dtype_of(d.dtype), decode_shape(d.shape)) for d in arg.handle_data if d.dtype)


def _as_shape(saved: Any) -> tf.TensorShape:
    if not isinstance(saved, tf.TensorShape):
        raise TypeError("a declared shape is of another type")
    return saved


def _declare(fdef: FunctionDef) -> Function:
    signature = fdef.signature
    if not all(arg.type for arg in (*signature.input_arg, *signature.output_arg)):
        raise ModelError(
            f"function {signature.name!r} has no fixed types, which is not supported; "
            "export the model from Python again"
        )
    attrs = {key: decode(fdef.attr[key], {}) for key in fdef.attr}
    shapes = attrs.pop("_input_shapes", ())
    function = Function(signature.name, attrs)
    function.declared_stateful = signature.is_stateful
    function.sealed = "_implements" in attrs or "api_implements" in attrs
    function.result_names = [arg.name for arg in signature.output_arg]
    for index, arg in enumerate(signature.input_arg):
        saved = fdef.arg_attr[index].attr if index in fdef.arg_attr else {}
        arg_attrs = {key: decode(saved[key], {}) for key in saved}
        shape = arg_attrs.pop("_output_shapes", None)
        if isinstance(shape, tuple):
            shape = shape[0] if shape else None
        if shape is None:
            shape = shapes[index] if index < len(shapes) else UNKNOWN_SHAPE
        param = function.add_param(arg.name, dtype_of(arg.type), _as_shape(shape))
        param.handle_data = _handle_data(arg)
        param.node.attrs.update(arg_attrs)
    return function


class _Loader:
    """Fills one function. Saved nodes come in any order, so edges are made in a second sweep."""

    def __init__(
        self,
        function: Function,
        library: Mapping[str, Function],
        in_function: bool,
        result_dtypes: Mapping[str, list[tf.DType]] | None = None,
    ) -> None:
        self.function = function
        self.library = library
        self.in_function = in_function
        self.result_dtypes = result_dtypes
        self.nodes = {param.node.name: param.node for param in function.params}
        # Keyed as inputs spell them: "node:port:0" in a function, "node" or "node:1" outside.
        self.values = {param.node.name: param for param in function.params}
        # Most ops have one result, whose dtype needs one attribute at most.
        self._plain_ops: dict[str, Port] = {}

    def load_body(self, fdef: FunctionDef) -> None:
        self.load_nodes(fdef.node_def)
        names = [fdef.ret.get(arg.name, f"result {arg.name}") for arg in fdef.signature.output_arg]
        # A map has no order of its own, and output should not vary from run to run.
        self._connect(
            self.function.exit, names + sorted(f"^{n}" for n in fdef.control_ret.values())
        )

    def load_nodes(self, protos: Iterable[Any]) -> None:
        inputs = []
        for proto in protos:
            inputs.append(proto.input[:])  # Far quicker than iterating over the field.
            try:
                self._create(proto)
            except ModelError as error:
                raise ModelError(f"{self._describe(proto.name)}: {error}") from None
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise ModelError(
                    f"{self._describe(proto.name)} has a missing or invalid attribute ({error}); "
                    "export the model again"
                ) from None
        for node, names in zip(self.function.nodes, inputs, strict=True):
            self._connect(node, names)
        try:
            self.function.sorted_nodes()
        except InvalidGraphError as error:
            raise ModelError(f"{error}; export the model again") from None

    def _describe(self, name: str) -> str:
        return f"node {name!r}" + (f" in {self.function.name!r}" if self.in_function else "")

    def _create(self, proto: Any) -> None:
        op, name = proto.op, proto.name
        if name in self.nodes:
            raise ModelError("another node has the same name; export the model again")
        node = self.nodes[name] = Node(self.function, op, name, None, proto.device)
        node.proto = proto
        self.function.nodes[node] = None
        if op in self._plain_ops:
            port, saved = self._plain_ops[op], proto.attr
            if port.type_attr in saved:
                dtype = dtype_of(saved[port.type_attr].type)
            else:
                (dtype,) = port.dtypes(_SavedAttrs(op, saved))
            value = Value(node, 0, dtype, None)
            node.outputs.append(value)
            self.values[f"{name}:{port.name}:0" if self.in_function else name] = value
            return
        definition = None if op in self.library else op_def(op)
        if definition is None:
            self._make_direct_call(node)
        elif definition.takes_functions:
            self._decode_with_functions(node, definition)
        else:
            attrs, ports = _SavedAttrs(op, proto.attr), definition.outputs
            self._add_outputs(node, [(port.name, port.dtypes(attrs)) for port in ports])
            if len(ports) == 1 and ports[0].is_single and not ports[0].is_ref:
                self._plain_ops[op] = ports[0]

    def _add_outputs(self, node: Node, ports: Iterable[tuple[str, list[tf.DType]]]) -> None:
        for port, dtypes in ports:
            for position, dtype in enumerate(dtypes):
                value = Value(node, len(node.outputs), dtype, None)
                node.outputs.append(value)
                if self.in_function:
                    self.values[f"{node.name}:{port}:{position}"] = value
                else:
                    self.values[value.name if value.index else node.name] = value

    def _decode_attrs(self, node: Node) -> dict[str, Any]:
        saved = node.proto.attr
        return {key: decode(saved[key], self.library) for key in saved if key != "_output_shapes"}

    def _decode_with_functions(self, node: Node, definition: OpDef) -> None:
        attrs = attr_codec.defaults(node.op) | self._decode_attrs(node)
        self._add_outputs(node, [(port.name, port.dtypes(attrs)) for port in definition.outputs])
        declared = ()
        if region_of(node):
            declared = attrs.get("output_shapes", ())
            attrs = {key: v for key, v in attrs.items() if key not in DERIVED_REGION_ATTRS}
        self._adopt(node, attrs, declared)

    def _make_direct_call(self, node: Node) -> None:
        if node.op not in self.library:
            raise ModelError(
                f"its op {node.op!r} is not registered in TensorFlow {tf.__version__}; give its "
                "library with --load-library, or upgrade TensorFlow"
            )
        callee = self.library[node.op]
        if self.result_dtypes is None:
            dtypes = [value.dtype for value in callee.results]
        else:
            dtypes = self.result_dtypes[node.op]
        self._add_outputs(node, zip(callee.result_names, ([d] for d in dtypes), strict=True))
        node.op = DIRECT_CALL
        self._adopt(node, self._decode_attrs(node) | {"f": callee}, ())

    @staticmethod
    def _adopt(node: Node, attrs: dict[str, Any], declared: tuple[tf.TensorShape, ...]) -> None:
        for value in node.outputs:
            if value.shape.rank is None and value.index < len(declared):
                value._shape = _as_shape(declared[value.index])
        node._attrs, node.proto = attrs, None

    def _connect(self, node: Node, names: Iterable[str]) -> None:
        values = self.values
        for name in names:
            value = values.get(name)
            if value is None and not self.in_function and name.endswith(":0"):
                value = values.get(name[:-2])
            if value is not None:
                node.inputs.append(value)
                value.users[node] = None
            elif name[:1] == "^" and name[1:] in self.nodes:
                node.add_controls([self.nodes[name[1:]]])
            else:
                raise ModelError(
                    f"{self._describe(node.name)} reads {name!r}, which does not exist; "
                    "export the model again"
                )


class _SavedAttrs(dict[str, Any]):
    """A NodeDef's attributes, decoded one at a time."""

    def __init__(self, op: str, saved: Any) -> None:
        self.op, self.saved = op, saved

    def __missing__(self, key: str) -> Any:
        if key in self.saved:
            return decode(self.saved[key], {})
        return attr_codec.defaults(self.op)[key]
