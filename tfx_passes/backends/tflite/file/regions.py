"""Loops and branches in TFLite, whose subgraphs see nothing but their inputs."""

import tensorflow as tf

from tfx_passes.backends.tflite.file.arithmetic import size_of
from tfx_passes.backends.tflite.file.emitters import emits
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.ir import Branch, Function, Loop, Node
from tfx_passes.ir.regions import BRANCH_OPS, CASE_OPS, LOOP_OPS


def _truth(block: Block, node: Node, x: Wire) -> Wire:
    """As in TensorFlow, a tensor with axes is true if it has entries."""
    x = size_of(block, node, x, tf.int32) if x.shape.rank else x
    return x if x.dtype is tf.bool else block.add("CAST", x, dtype=tf.bool, shape=[])


def _subgraph(
    block: Block, function: Function, operands: tuple[Wire, ...]
) -> tuple[Block, list[Wire]]:
    """The inner block, and the function's results in it."""
    inner = block.inner(param.spec for param in function.params)
    for wire, param, operand in zip(inner.inputs, function.params, operands, strict=True):
        wire.name = param.node.name
        if wire.shape.rank is None and operand.shape.rank is not None:
            wire.shape = tf.TensorShape([None] * operand.shape.rank)
    return inner, inner.inline(function, inner.inputs)


def _side(block: Block, function: Function, operands: tuple[Wire, ...]) -> Block:
    """A branch, with a zero as one more input.

    LiteRT computes what follows from constants and shapes ahead, into memory that it then swaps
    for the branch's output. A gather at that zero keeps such a result until the branch runs.
    """
    side, results = _subgraph(block, function, operands)
    late, zero = set(side.inputs), Wire(tf.int32, tf.TensorShape([]), "zero")
    side.inputs.append(zero)
    for step in side.steps:
        if step.op != "SHAPE" and not late.isdisjoint(step.inputs):
            late.update(step.outputs)
    for slot, x in enumerate(results):
        if x not in late:
            row = side.add("EXPAND_DIMS", x, 0, shape=tf.TensorShape([1]).concatenate(x.shape))
            results[slot] = side.add("GATHER", row, zero, shape=x.shape, axis=0)
    return side.finish(results)


@emits(BRANCH_OPS - CASE_OPS)
def _branch(block: Block, node: Node, selector: Wire, *operands: Wire) -> list[Wire]:
    then, otherwise = (_side(block, function, operands) for function in Branch(node).functions)
    inputs, specs = [_truth(block, node, selector), *operands, 0], [v.spec for v in node.outputs]
    return block.add_many("IF", inputs, specs, thenSubgraphIndex=then, elseSubgraphIndex=otherwise)


@emits(LOOP_OPS)
def _loop(block: Block, node: Node, *operands: Wire) -> list[Wire]:
    loop = Loop(node)
    (cond, (goes_on,)), (body, results) = (_subgraph(block, f, operands) for f in loop.functions)
    cond.finish([_truth(cond, node, goes_on)])
    body.finish(results, may_hand_on=True)
    specs = [value.spec for value in node.outputs]
    outputs = block.add_many(
        "WHILE", operands, specs, condSubgraphIndex=cond, bodySubgraphIndex=body
    )
    # LiteRT does not copy an invariant unless its output is read.
    return [operands[i] if loop.is_invariant(i) else wire for i, wire in enumerate(outputs)]
