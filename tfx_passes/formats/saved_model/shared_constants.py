"""Storing a large constant once, although several functions have it.

A function cannot read another's constants. So each calls a function that only returns it, which
TensorFlow and the converters inline. Passes never see those calls.
"""

from collections import defaultdict

from tfx_passes.analysis.weights import LARGE_BYTES
from tfx_passes.ir import Builder, Function, Module, Node
from tfx_passes.ir.names import Namer

_MARK = "_tfx_shared_constant"


def share_constants(module: Module) -> None:
    """In a model that keeps its objects, only copies that passes made count as the same."""
    functions, copies = module.functions(), defaultdict(list)
    for node in (node for function in functions for node in function.nodes):
        is_read = module.signatures_only or node.proto is None
        is_free = node.op == "Const" and is_read and not node.is_protected
        if is_free and (tensor := node.attrs["value"]).stored_bytes >= LARGE_BYTES:
            copies[tensor.dtype, tensor.shape].append(node)
    names = Namer(function.name for function in functions)
    for alike in (nodes for nodes in copies.values() if len(nodes) > 1):
        equal = defaultdict(list)
        for node in alike:
            tensor = node.attrs["value"]
            equal[tensor.digest if module.signatures_only else tensor].append(node)
        for nodes in (nodes for nodes in equal.values() if len(nodes) > 1):
            # A model's fingerprint needs the names of its functions to end in a number.
            _share(nodes, Function(names.claim("shared_constant_0"), {_MARK: True}))


def _share(nodes: list[Node], holder: Function) -> None:
    constant = Builder(holder).constant(nodes[0].attrs["value"])
    constant.node.name = nodes[0].name
    holder.exit.add_input(constant)
    for node in nodes:
        node.become("PartitionedCall", [], {"f": holder})


def unshare_constants(module: Module) -> None:
    functions = module.functions()
    tensors = {
        function: function.results[0].constant()
        for function in functions
        if _MARK in function.attrs and function.results and not function.params
    }
    for node in (node for function in functions if tensors for node in function.nodes):
        if node.op == "PartitionedCall" and (tensor := tensors.get(node.attrs["f"])):
            node.become("Const", [], {"value": tensor, "dtype": tensor.dtype})
