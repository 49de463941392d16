"""What reads each large constant, in all functions."""

from collections import defaultdict
from collections.abc import Hashable

from tfx_passes.ir import Module, Node, Tensor
from tfx_passes.ir.kernels import public_attrs
from tfx_passes.ops import traits

LARGE_BYTES = 2**13  # A second copy of anything less costs next to nothing.


def computation(node: Node) -> Hashable | None:
    """Equal for nodes that compute the same from constants alone; None for any other node."""
    operands = tuple(value.constant() for value in node.inputs)
    if None in operands or node.callees() or not node.outputs:
        return None
    return node.op, public_attrs(node.attrs), operands


def readers(module: Module) -> dict[Tensor, list[Node]]:
    """For each constant that is not small, the nodes that need its entries."""
    found = defaultdict(list)
    for function in module.functions():
        for node in (*function.nodes, function.exit):
            if node.op not in traits.IDENTITIES and node.op not in traits.SHAPE_QUERIES:
                for tensor in {value.constant() for value in node.inputs}:
                    if tensor and not tensor.is_small:
                        found[tensor].append(node)
    return found


def equal_constants(module: Module, least: int = 2) -> list[list[Node]]:
    """The groups of at ``least`` so many large Const nodes that hold the same.

    In a model that keeps its objects, only the copies that passes made count.
    """
    alike, groups = defaultdict(list), defaultdict(list)
    for node in (node for function in module.functions() for node in function.nodes):
        is_read = module.signatures_only or node.proto is None
        is_free = node.op == "Const" and is_read and not node.is_protected
        if is_free and (tensor := node.attrs["value"]).stored_bytes >= LARGE_BYTES:
            alike[tensor.dtype, tensor.shape].append(node)
    for spec, nodes in alike.items():
        compares = module.signatures_only and len(nodes) > 1
        for node in nodes:
            tensor = node.attrs["value"]
            groups[spec, tensor.digest if compares else tensor].append(node)
    return [nodes for nodes in groups.values() if len(nodes) >= least]
