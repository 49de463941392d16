"""Storing a large constant once, although several functions have it.

A function cannot read another's constants. So each calls a function that only returns it, which
TensorFlow and the converters inline. Passes never see those calls.
"""

from tfx_passes.analysis.weights import equal_constants
from tfx_passes.ir import Builder, Function, Module, Node
from tfx_passes.ir.names import Namer

_MARK = "_tfx_shared"  # On the Const, since loaders reject unknown attributes of functions.


def share_constants(module: Module) -> None:
    names = Namer(function.name for function in module.functions())
    for nodes in equal_constants(module):
        # A model's fingerprint needs the names of its functions to end in a number.
        _share(nodes, Function(names.claim("shared_constant_0")))


def _share(nodes: list[Node], holder: Function) -> None:
    constant = Builder(holder).constant(nodes[0].attrs["value"])
    constant.node.name, constant.node.attrs[_MARK] = nodes[0].name, True
    holder.exit.add_input(constant)
    for node in nodes:
        node.become("PartitionedCall", [], {"f": holder})


def unshare_constants(module: Module) -> None:
    functions = module.functions()
    holders = (f for f in functions if len(f.results) == 1 and not f.params)
    nodes = {function: function.results[0].source().node for function in holders}
    tensors = {
        f: n.attrs["value"] for f, n in nodes.items() if n.op == "Const" and _MARK in n.attrs
    }
    for node in (node for function in functions if tensors for node in function.nodes):
        if node.op == "PartitionedCall" and (tensor := tensors.get(node.attrs["f"])):
            node.become("Const", [], {"value": tensor, "dtype": tensor.dtype})
