"""The gradient ops of sparse segment reductions, which higher orders and forward mode need."""

from typing import Any

import tensorflow as tf
from tensorflow import raw_ops as raw

from gradients.ops._grids import reshape
from gradients.registry import Forward, gradient

_REDUCTIONS = ("Sum", "Mean", "SqrtN")


@gradient(
    *(f"SparseSegment{name}Grad{version}" for name in _REDUCTIONS for version in ("", "V2")),
    stock="raises",
)
def sparse_segment_grad(forward: Forward, grad: tf.Tensor, *_: Any) -> Any:
    """Reduces the upstream gradient over the same segments."""
    d_output, indices, segments, _size = forward.inputs
    indices, segments = reshape(indices, -1), reshape(segments, -1)
    if forward.type.endswith("V2"):  # Its result has only the rows that were read.
        indices = tf.searchsorted(forward.outputs[1], indices)
    order = tf.argsort(segments, stable=True)  # Only the reduction insists on sorted segments.
    reduce = getattr(raw, f"{forward.type.partition('Grad')[0]}WithNumSegments")
    reduced = reduce(
        data=grad,
        indices=raw.GatherV2(params=indices, indices=order, axis=0),
        segment_ids=raw.GatherV2(params=segments, indices=order, axis=0),
        num_segments=tf.shape(d_output)[0],
    )
    return reduced, None, None, None
