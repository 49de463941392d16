"""The cases in which XLA gets an op wrong, and the ways round them."""

import math

import tensorflow as tf

from tfx_passes.backends.legality import shared_faults as shared
from tfx_passes.backends.legality.faults import Faults
from tfx_passes.backends.xla.padding import no_rule
from tfx_passes.ir import Node, Value
from tfx_passes.ir.kernels import AttrKey
from tfx_passes.lowerings.factorizations import may_choose_signs
from tfx_passes.lowerings.keyed_draws import is_not_plain_words
from tfx_passes.lowerings.padding import opaque
from tfx_passes.lowerings.tensors import clip, is_float, masked, same_op, zero
from tfx_passes.ops.traits import PICKS_FROM_FIRST, UNSORTED_SEGMENTS

FAULTS = Faults()
shared.enter_common(FAULTS)
FAULTS.add("ApproximateEqual", "takes a difference of just the tolerance for unequal")
FAULTS.add("Bucketize", "puts NaN in the first bucket", is_float)
FAULTS.add("Maximum Minimum", "passes over NaN", shared.may_lose_nan, shared.extreme_by_select)
FAULTS.add("ClipByValue EluGrad ExtractImagePatches InTopKV2", "gets NaN or infinity wrong")
FAULTS.add(
    "EuclideanNorm", "keeps the sign if there is no axis", lambda node: node.inputs[1].shape == [0]
)
FAULTS.add(
    "CumulativeLogsumexp", "counts one entry twice in reverse", lambda node: node.attrs["reverse"]
)
FAULTS.add("MaxPool3DGradGrad MaxPoolGradGrad MaxPoolGradGradV2", "finds the maximum by 16 bits")
FAULTS.add("ConcatOffset", "counts the padding of a size that depends on the data")
FAULTS.add(
    "Conv2D Conv3D",
    "spreads a NaN to other groups of channels in float64",
    lambda node: node.output.dtype is tf.float64 and shared.has_groups(node),
)
FAULTS.add("Einsum", "counts the padding of a diagonal that it makes", shared.makes_diagonal)
FAULTS.add("UniqueV2", "takes only vectors", lambda node: node.inputs[0].shape.rank != 1)
FAULTS.add(
    "SelfAdjointEigV2 Svd", "gives the vectors other signs", lambda n: not may_choose_signs(n)
)
FAULTS.add("CTCLoss EditDistance", "cannot loop over sparse sequences", workaround=no_rule)
FAULTS.add("Ndtri", "loses the far tails")
FAULTS.add("ConjugateTranspose", "shifts real entries")
FAULTS.add("MaxPoolV2", "gives -inf where TensorFlow gives the lowest finite number")
FAULTS.add(
    "NonMaxSuppressionV3 NonMaxSuppressionV4",
    "orders equal scores otherwise, and pads with other numbers",
)
FAULTS.add("ReciprocalGrad RsqrtGrad SeluGrad SqrtGrad", "gets zeros wrong")
FAULTS.add("SoftmaxCrossEntropyWithLogits", "passes over infinite logits")
FAULTS.add("ResizeBilinearGrad", "is inexact")
FAULTS.add(
    "StatelessMultinomial StatelessTruncatedNormal StatelessTruncatedNormalV2 "
    "StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformV2 "
    "StatelessRandomUniformInt StatelessRandomUniformIntV2 StatelessRandomUniformFullInt "
    "StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg",
    "draws other numbers from the same seed",
)
FAULTS.add(
    "StatelessRandomUniformFullIntV2", "draws other numbers from the same seed", is_not_plain_words
)
FAULTS.add(
    "TensorStridedSliceUpdate",
    "takes only steps of one",
    lambda node: not set(shared.numbers_of(node.inputs[3]) or [0]) <= {1},
)
FAULTS.add(
    "StridedSliceGrad",
    "takes only steps of one beside limits that are not constants",
    lambda node: (
        set(shared.numbers_of(node.inputs[3]) or [0]) != {1}
        and not all(value.constant() for value in node.inputs[1:3])
    ),
)
FAULTS.add(
    "StridedSliceGrad",
    "may give an empty axis an entry",
    lambda node: node.inputs[4].shape.rank and 0 in node.inputs[4].shape.as_list(),
)
FAULTS.add(
    "MatrixDiagV2 MatrixDiagV3",
    "may expect another shape around a diagonal that is not the main one",
    lambda node: any(shared.numbers_of(node.inputs[1]) or [1]),
)
FAULTS.distrusts("Dequantize", "mode=MIN_FIRST mode=SCALED narrow_range=true")
FAULTS.distrusts("StridedSlice StridedSliceGrad TensorStridedSliceUpdate", "Index=int16")
FAULTS.distrusts("MaxPoolGrad MaxPoolGradV2", "T=int32 T=int64 T=uint32 T=uint64")
# It spreads a NaN to other channels.
FAULTS.distrusts(
    "DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput", "T=float64"
)
FAULTS.distrusts("TopKV2", "index_type=int16")
FAULTS.distrusts("Unique UniqueV2", "T=bfloat16 T=float16 T=float32 T=float64")
FAULTS.distrusts("Range", "Tidx=bfloat16 Tidx=float16 Tidx=float32 Tidx=float64")
FAULTS.distrusts("SplitV", "Tlen=int8 fed=split_dim")
# On what the padding holds, their iterations may never end.
FAULTS.distrusts(
    "Betainc Igamma IgammaGradA Igammac Polygamma RandomGammaGrad Svd Zeta",
    "padded=first padded=other",
)
FAULTS.distrusts("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", "padded=first padded=other")
FAULTS.distrusts(
    "AvgPoolGrad CumulativeLogsumexp DiagPart DynamicPartition MatrixDiag MatrixDiagV2 "
    "MatrixDiagPartV2 MatrixDiagPartV3 MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3 "
    "Qr ReverseSequence Split StridedSliceGrad TensorStridedSliceUpdate",
    "padded=first padded=other",
)
FAULTS.distrusts("MaxPool", "padding=EXPLICIT")
FAULTS.distrusts(f"GatherNd {shared.SCATTERS}", "bad_indices_policy=IGNORE")
FAULTS.distrusts("AvgPool AvgPool3D AdjustContrastv2", "padded=other")


@FAULTS.avoids("LeftShift RightShift", "shifts all bits out, where TensorFlow stops at the last")
def shift_within_width(x: tf.Tensor, y: tf.Tensor, op: str) -> tf.Tensor:
    return getattr(tf.raw_ops, op)(x=x, y=clip(y, 0, 8 * x.dtype.size - 1))


def _may_overwrite_indices(node: Node) -> bool:
    """XLA merges a matrix with equal indices of the same type, and then writes it in place."""
    indices = node.inputs[node.op != "ScatterNd"]
    return node.output.dtype is indices.dtype and node.output.shape.rank in (2, None)


@FAULTS.avoids(
    " ".join([shared.SCATTERS, *UNSORTED_SEGMENTS]),
    "may overwrite the indices while it reads them",
    _may_overwrite_indices,
)
def by_other_index_type(*given: tf.Tensor, op: str, attrs: AttrKey) -> tf.Tensor:
    operands, slot = list(given), int(op != "ScatterNd")
    other = tf.int64 if given[slot].dtype is tf.int32 else tf.int32
    operands[slot] = tf.cast(clip(given[slot], -1, tf.int32.max), other)
    if op == "ScatterNd":
        operands[2] = tf.cast(given[2], other)
    return same_op(op, attrs, operands, Tindices=other)[0]


def _with_positive_zeros(x: tf.Tensor) -> tf.Tensor:
    """XLA would drop a plain ``+ 0``."""
    return x + tf.stop_gradient(masked(tf.equal(x, 0), tf.abs(x)))


@FAULTS.avoids("TopKV2", "takes -0 for less than 0", is_float)
def sort_positive_zeros(x: tf.Tensor, k: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    return same_op(op, attrs, [_with_positive_zeros(x), k])


def _sorts_data(node: Node) -> bool:
    """Sizes that come from sorted constants are fixed, and XLA has to see that."""
    return not shared.comes_from_constants(node.outputs[0])


@FAULTS.avoids("TopKV2", "gets sizes wrong that come from a sort", _sorts_data)
def sort_out_of_sight(x: tf.Tensor, k: tf.Tensor, op: str, attrs: AttrKey) -> list[tf.Tensor]:
    nothing = opaque(tf.constant(0))
    return [y + tf.cast(nothing, y.dtype) for y in same_op(op, attrs, [x, k])]


def _is_mask(value: Value) -> bool:
    node = value.source().node
    if node.op == "Cast" and node.inputs[0].dtype.is_bool:
        return True
    return (node.op in PICKS_FROM_FIRST or node.op == "Cast") and _is_mask(node.inputs[0])


def _multiplies_by_mask(node: Node) -> bool:
    return is_float(node) and sum(map(_is_mask, node.inputs)) == 1


@FAULTS.avoids("Relu6", "makes 0 of a NaN in some small tensors", is_float)
def relu6_keeping_nan(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x <= 0, zero(x), tf.where(x >= 6, zero(x) + 6, x))


@FAULTS.avoids("Mul", "makes 0 of a NaN that is multiplied by a mask", _multiplies_by_mask)
def masked_keeping_nan(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    is_lost = (x != x) | (y != y) | (tf.math.is_inf(x + y) & ((x == 0) | (y == 0)))
    return x * y + masked(~is_lost, zero(x), math.nan)


def _is_float32(node: Node) -> bool:
    return node.inputs[0].dtype is tf.float32


@FAULTS.avoids("Unique", "takes close numbers for equal", _is_float32)
def unique_bits(x: tf.Tensor, out_idx: tf.DType) -> list[tf.Tensor]:
    """No NaN equals another, so each gets bits of its own."""
    own_nan = 0x7F800001 + tf.range(tf.size(x))
    bits = tf.where(tf.math.is_nan(x), own_nan, tf.bitcast(_with_positive_zeros(x), tf.int32))
    distinct, positions = tf.unique(bits, out_idx)
    return [tf.bitcast(distinct, tf.float32), positions]


FAULTS.add(
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
    "may move a range that is symmetric around zero by one step",
)
