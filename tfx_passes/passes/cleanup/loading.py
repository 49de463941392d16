"""Tables and assets in a model without objects, where each signature runs as its own graph."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.analysis.uses import final_uses
from tfx_passes.ir import Builder, Module, Node, Tensor
from tfx_passes.ir.names import Namer
from tfx_passes.ops.state import NAMED_TABLES


def name_anonymous_tables(module: Module) -> None:
    """Otherwise each call would make a new, empty one."""
    nodes = module.graph.nodes
    namer = Namer(n.attrs["shared_name"].decode() for n in nodes if n.op in NAMED_TABLES.values())
    for node in (node for node in nodes if node.op in NAMED_TABLES):
        name = namer.claim(f"anonymous_{node.name}").encode()
        node.become(NAMED_TABLES[node.op], list(node.inputs), node.attrs | {"shared_name": name})


def forward_asset_paths(module: Module) -> None:
    """TF2 hands each asset's path to the table initialisers through a variable."""
    for path in [node.output for node in module.setup if node.op == "Placeholder"]:
        for assign in [node for node in path.users if node.op == "AssignVariableOp"]:
            handle = assign.inputs[0]
            for node in [node for node in handle.users if node.op == "ReadVariableOp"]:
                if assign not in node.controls and path.node in module.assets:
                    _embed(node, module.assets[path.node], module)
            reads = [node for node in handle.users if node is not assign]
            if all(node.op == "ReadVariableOp" and assign in node.controls for node in reads):
                for node in reads:
                    node.replace_with([path])
                assign.erase()
                handle.node.erase()
        # As in TF1: the loader for models without objects wants an initialiser that runs unfed.
        path.node.become("Const", [], {"value": Tensor.of(b"", tf.string), "dtype": tf.string})


def _embed(read: Node, file: Path, module: Module) -> None:
    """A signature that only reads the file gets its contents as a constant, and needs no path."""
    calls = CallGraph(module)
    calls.unshare_all()
    uses = final_uses(read.output, calls)
    if all(node.op == "ReadFile" for node in uses):
        contents = Tensor.of(np.array(file.read_bytes(), object), tf.string)
        for node in uses:
            node.become("Const", [], {"value": contents, "dtype": tf.string})
        read.replace_with([Builder.replacing(read).constant(b"", tf.string)])
