"""The dense form that a family of lists takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import tensorflow as tf

from tfx_passes.rewriting.context import Needs

# How one row is overwritten. TFLite turns a scatter into arithmetic, which is slow and makes
# NaN of inf; its slice update takes few dtypes, has no gradient, and rejects an empty buffer
# even where it does not run.
Writer = Literal["scatter", "update_slice", "gather"]
UPDATE_SLICE_DTYPES = (tf.float32, tf.int32, tf.int64, tf.bool)


@dataclass(frozen=True)
class Consumer:
    """The backend's needs, and whether the result has to have a gradient."""

    needs_bounds: bool
    scatters_well: bool
    differentiable: bool
    collects_by: Literal["tiles", "scan_outputs"] | None

    @classmethod
    def of(cls, needs: Needs, is_live: bool) -> Consumer:
        return cls(needs.fixed_shapes, needs.scatters_well, is_live, needs.collects_by)

    def writer(self, dtype: tf.DType, may_be_empty: bool = False) -> Writer:
        if self.scatters_well:
            return "scatter"
        can_update = dtype in UPDATE_SLICE_DTYPES and not may_be_empty and not self.differentiable
        return "update_slice" if can_update else "gather"


class Part(NamedTuple):
    """One of the values that replace a list, an optional or a batch."""

    dtype: tf.DType
    shape: tf.TensorShape
    # It describes the other parts, so ZerosLike and AddN must leave it alone.
    is_structure: bool = False


@dataclass(frozen=True)
class Layout:
    """A list is a tensor of rows, and whichever of three further tensors it needs."""

    dtype: tf.DType
    element: tf.TensorShape
    writer: Writer
    # Element axes that are padded; `extents` has each element's true sizes.
    ragged: tuple[int, ...] = ()
    # There is a `size`, since there may be more rows than elements.
    sized: bool = False
    # There is a `declared`, the element shape that the list was made with.
    keeps_declared: bool = False
    # The shape of the rows never changes.
    bounded: bool = False
    # XLA cannot compile a write to no rows, even in a loop that never runs.
    spare_rows: int = 0
    # The bound on the length, or on a ragged axis, is the user's word and has to be checked.
    guards_length: bool = False
    guards_extents: bool = False
    # Sizes come out of a branch, and must be hidden from XLA (see `opaque`).
    hides_sizes: bool = False
    # Rows past the size may hold old elements.
    shrinks: bool = False
    has_unset: bool = False

    def parts(self) -> dict[str, Part]:
        """The tensors that this layout has, by their field in ``Buffer``."""
        parts = {"rows": Part(self.dtype, tf.TensorShape([None]).concatenate(self.element))}
        if self.ragged:
            parts["extents"] = Part(tf.int32, tf.TensorShape([None, len(self.ragged)]), True)
        if self.sized:
            parts["size"] = Part(tf.int32, tf.TensorShape([]), True)
        if self.keeps_declared:
            parts["declared"] = Part(tf.int32, tf.TensorShape([self.element.rank]), True)
        return parts

    @property
    def form(self) -> str:
        """The layout's name in reports."""
        if self.ragged:
            return "padded lists"
        return "buffers with a size" if self.sized else "buffers"
