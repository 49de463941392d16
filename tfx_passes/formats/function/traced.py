"""Traced functions in and out."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDefLibrary
from tensorflow.core.protobuf.saved_object_graph_pb2 import SavedObjectGraph

from tfx_passes._tf_private import (
    call_with_captures,
    eager_mode,
    function_graphs,
    is_tracing_for_xla,
    load_function_def_library,
    mark_as_compiled,
)
from tfx_passes.formats.attached_gradients import describe_interface, register_loaded
from tfx_passes.formats.function.custom_gradients import CustomGradients
from tfx_passes.formats.function.handle_data import restore_handle_data
from tfx_passes.ir import Function, Module, Signature, Tensor, Variable
from tfx_passes.ir.clone import separate_control_flow
from tfx_passes.ir.load import load_library
from tfx_passes.ir.save import save_library


class TracedFunction:
    """A concrete function as a module. Its captures are the last parameters of the graph."""

    def __init__(self, concrete: Any) -> None:
        self._concrete = concrete
        holder, library = _read_library(concrete)
        graph = library[concrete.function_def.signature.name]
        self.module = Module(graph, is_live=True, is_compiled=is_tracing_for_xla())
        self.module.signatures["function"] = Signature(
            {param.node.name: param for param in graph.params},
            {str(slot): slot for slot in range(len(graph.results))},
        )
        # Grappler picks among these by name; nothing calls the ones that it might pick.
        uncalled = set(library.values()) - set(self.module.functions())
        self._alternatives = [
            f for f in library.values() if "api_implements" in f.attrs and f in uncalled
        ]
        self._attach_variables()
        self._gradients = CustomGradients()
        graphs = {library[name]: traced for name, traced in function_graphs(holder).items()}
        self._gradients.detach(self.module, graphs)

    def _attach_variables(self) -> None:
        by_handle = {id(variable.handle): variable for variable in self._concrete.variables}
        captures, params = self._concrete.captured_inputs, self.module.graph.params
        for capture, param in zip(reversed(captures), reversed(params), strict=False):
            variable = by_handle.get(id(self._outermost(capture)))
            if variable is not None and variable.shape.is_fully_defined():
                value = Tensor(variable.dtype, tuple(variable.shape), _reader(variable))
                name = variable.name.partition(":")[0]
                self.module.variables.insert(0, Variable(name, param, value, variable.trainable))

    @staticmethod
    def _outermost(tensor: Any) -> Any:
        while tf.is_symbolic_tensor(tensor):
            pairs = getattr(tensor.graph, "captures", ())
            outer = next((outer for outer, inner in pairs if inner is tensor), None)
            if outer is None:
                break
            tensor = outer
        return tensor

    def load(self) -> Any:
        """The module as it is now, as a concrete function of all the graph's parameters."""
        separate_control_flow(self.module.roots())
        self._gradients.mark_copies(self.module)
        name, loaded = _load_library(
            self.module.graph, [*self._alternatives, *self.module.exported]
        )
        function = loaded[name]
        function.graph.original = self._concrete  # It keeps Python callbacks and constants alive.
        self._gradients.register(f.graph for f in loaded.values())
        register_loaded(self.module, loaded)
        return function

    def build(self) -> Callable[..., Any]:
        """The module as it is now, to be called with the flat arguments of the original."""
        concrete, function = self._concrete, self.load()
        function.graph.variables = concrete.variables  # For tapes to watch.

        def call(*args: Any) -> Any:
            results = call_with_captures(function, [*args, *concrete.captured_inputs], [])
            return concrete.function_type.pack_output(list(results))

        return call


def _read_library(concrete: Any) -> tuple[tf.Graph, dict[str, Function]]:
    holder = tf.Graph()
    concrete.add_to_graph(holder)
    # Unlike `function_def`, this has the shapes and the handle data.
    return holder, load_library(holder.as_graph_def(add_shapes=True).library)


def read_function(concrete: Any) -> Function:
    """The IR of a concrete function that captures nothing."""
    return _read_library(concrete)[1][concrete.function_def.signature.name]


def _load_library(root: Function, others: list[Function]) -> tuple[str, dict[str, Any]]:
    library, objects = FunctionDefLibrary(), SavedObjectGraph()
    names = save_library(root, library, others)
    name = names[root]
    # Inner ones too: a Jacobian vectorises only those results of a call that are described.
    for function, key in names.items():
        describe_interface(objects.concrete_functions[key], function.params, function.results)
    with tf.init_scope(), _without_gradient_warnings():
        loaded = load_function_def_library(library, objects, load_shared_name_suffix="")
        for callee_first in loaded.values():
            restore_handle_data(callee_first.graph)
        is_eager = tf.executing_eagerly()
    if is_eager and is_tracing_for_xla():  # Eagerly, they get an outer graph of their own.
        mark_as_compiled(loaded[name].graph.outer_graph)
    return name, loaded


def load_function(function: Function) -> Any:
    """``function`` as a concrete function that takes and returns flat lists."""
    name, loaded = _load_library(function, [])
    return loaded[name]


def load_module(module: Module) -> Any:
    """Like ``load_function``, with the gradients that passes have attached."""
    separate_control_flow(module.roots())
    name, loaded = _load_library(module.graph, list(module.exported))
    register_loaded(module, loaded)
    return loaded[name]


def _reader(variable: tf.Variable) -> Callable[[], Any]:
    def read() -> Any:
        with tf.init_scope(), eager_mode():
            return variable.numpy()

    return read


@contextlib.contextmanager
def _without_gradient_warnings() -> Iterator[None]:
    """The loader warns of each custom gradient that is not in the library; ours are registered."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return "unsaved custom gradients" not in str(record.msg)

    logger = logging.getLogger("absl")
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)
