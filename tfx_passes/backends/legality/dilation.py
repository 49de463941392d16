"""Convolutions between ``space_to_batch`` and ``batch_to_space``.

Both converters make a dilated convolution of the three, and check little of what that takes.
"""

import numpy as np

from tfx_passes.ir import Node
from tfx_passes.ops import traits

_MOST_STEPS = 8
_FORMS = (
    ["DepthwiseConv2dNative"],
    ["Conv2D"],
    ["Conv3D"],
    ["Squeeze", "Conv2D", "ExpandDims"],
)


def is_mistaken_for_dilation(to_space: Node) -> bool:
    between: list[Node] = []
    node = to_space.inputs[0].source().node
    while node.op != "SpaceToBatchND":
        if not node.inputs or len(between) == _MOST_STEPS or node.op == "GatherV2":
            return False
        between.append(node)
        node = node.inputs[0].source().node
    convolutions = [each for each in between if each.op in traits.CONVOLUTIONS]
    if len(convolutions) != 1:
        return False
    is_usual = [each.op for each in between] in _FORMS
    is_private = all(len(each.output.users) == 1 for each in between)
    return not (is_usual and is_private and _dilates(node, convolutions[0], to_space))


def _dilates(to_batch: Node, convolution: Node, to_space: Node) -> bool:
    """Whether the three are a dilated convolution with VALID or SAME padding."""
    attrs, kernel = convolution.attrs, convolution.inputs[1].shape
    constants = [value.constant() for value in (*to_batch.inputs[1:], *to_space.inputs[1:])]
    arrays = [constant.numpy() for constant in constants if constant]
    is_plain = attrs["padding"] == b"VALID" and {*attrs["strides"], *attrs["dilations"]} == {1}
    if not (is_plain and len(arrays) == 4 and kernel.is_fully_defined()):
        return False
    block, pads, other_block, crops = arrays
    rank = to_space.output.shape.rank
    if rank != len(block) + 2 or not np.array_equal(block, other_block):
        return False
    if not attrs["data_format"].endswith(b"C") or crops[:, 0].any():
        return False
    reach = (np.array(kernel.as_list()[:-2][-len(block) :]) - 1) * block
    same = np.stack([reach // 2, reach - reach // 2], 1)
    return np.array_equal(pads, crops) or np.array_equal(pads - crops, same)
