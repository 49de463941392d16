"""Loops, branches and random draws in ONNX. An inner block may read any wire around it."""

import random

import tensorflow as tf

from tfx_passes.backends.onnx.file.emitters import cast, emits, entry_at, indices, shape_of
from tfx_passes.backends.writing.blocks import Block, Wire
from tfx_passes.ir import Branch, Loop, Node
from tfx_passes.ir.regions import BRANCH_OPS, CASE_OPS, LOOP_OPS

_SCALAR = tf.TensorShape([])


def _truth(block: Block, x: Wire) -> Wire:
    """As in TensorFlow, a tensor with axes is true if it has entries."""
    return cast(block, block.add("Size", x, dtype=tf.int64) if x.shape.rank else x, tf.bool)


@emits(BRANCH_OPS - CASE_OPS)
def _branch(block: Block, node: Node, selector: Wire, *operands: Wire) -> list[Wire]:
    sides = []
    for function in Branch(node).functions:
        side = block.inner()
        sides.append(side.finish(side.inline(function, operands)))
    specs, (then, otherwise) = [value.spec for value in node.outputs], sides
    return block.add_many(
        "If", [_truth(block, selector)], specs, then_branch=then, else_branch=otherwise
    )


@emits(LOOP_OPS)
def _loop(block: Block, node: Node, *operands: Wire) -> list[Wire]:
    """The condition runs once before the loop, and then at the end of each iteration.

    The only lists that are left give or collect an element in each iteration.
    """
    loop = Loop(node)
    changing = [slot for slot in range(len(operands)) if not loop.is_invariant(slot)]
    carried = [slot for slot in changing if node.outputs[slot].dtype is not tf.variant]
    collected = [slot for slot in changing if slot not in carried]
    carries = [loop.body.params[slot].spec for slot in carried]
    body = block.inner([(tf.int64, _SCALAR), (tf.bool, _SCALAR), *carries])
    current = dict(enumerate(operands)) | dict(zip(carried, body.inputs[2:], strict=True))
    results = body.inline(loop.body, list(current.values()))
    (goes_on,), (starts,) = body.inline(loop.cond, results), block.inline(loop.cond, operands)
    body.finish([_truth(body, goes_on), *(results[slot] for slot in (*carried, *collected))])
    stacks = [(results[slot].dtype, tf.TensorShape(None)) for slot in collected]
    inputs = [None, _truth(block, starts), *(operands[slot] for slot in carried)]
    outputs = block.add_many("Loop", inputs, [*carries, *stacks], body=body)
    final = dict(enumerate(operands)) | dict(zip([*carried, *collected], outputs, strict=True))
    return list(final.values())


@emits("TensorListReserve")
def _no_elements(block: Block, node: Node, *_: Wire) -> Wire:
    return Wire(tf.variant)


@emits("TensorListFromTensor")
def _rows(block: Block, node: Node, rows: Wire, shape: Wire) -> Wire:
    return rows


@emits("TensorListGetItem")
def _row(block: Block, node: Node, rows: Wire, index: Wire, shape: Wire) -> Wire:
    return entry_at(block, rows, index)


@emits("TensorListSetItem")
def _element(block: Block, node: Node, elements: Wire, index: Wire, element: Wire) -> Wire:
    return element


@emits("TensorListStack")
def _all_elements(block: Block, node: Node, elements: Wire, shape: Wire) -> Wire:
    return block.add("Identity", elements)


@emits("RandomUniform")
def _draw(block: Block, node: Node, shape: Wire) -> Wire:
    """``separate-draws`` gave it a seed. A loop's condition is written twice, so it is varied."""
    seeds = block.shared.setdefault("seeds", {})
    seed = seeds.setdefault(node, random.Random(node.attrs["seed2"])).randrange(1, 2**24)
    blank = block.add("ConstantOfShape", indices(block, shape), dtype=tf.float32)
    return block.add("RandomUniformLike", blank, seed=float(seed))


@emits("RandomShuffle")
def _shuffle(block: Block, node: Node, digits: Wire) -> Wire:
    """That pass leaves only shuffles of vectors, which are to differ from process to process."""
    keys, count = block.add("RandomUniformLike", digits), shape_of(block, digits)
    _, order = block.add_many("TopK", [keys, count], [node.output.spec, (tf.int64, digits.shape)])
    return block.add("Gather", digits, order)
