"""What the user asked for, in one object. Nothing here imports TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tfx_passes.errors import UsageError

if TYPE_CHECKING:
    from tfx_passes.rewriting.passes import Passes

_LISTS_OF_NAMES = ("skip", "allow_ops", "dump_passes", "outputs")


@dataclass(frozen=True)
class Options:
    """The settings of one run. ``transform_saved_model`` says what each one means."""

    passes: Passes | None = None
    target: str | None = None
    capacity: int | None = None
    skip: Iterable[str] = ()
    allow_ops: Iterable[str] = ()
    verify: bool = False
    dump_dir: str | os.PathLike[str] | None = None
    dump_passes: Iterable[str] = ()
    outputs: Collection[str] = ()
    check: bool = False
    tune: bool = False
    inputs: Any = None
    tolerance: float | None = None
    trust: bool = False
    signature: str | None = None
    quantize: str | None = None
    max_error: float | None = None
    percentile: float | None = None
    int8_io: bool = False

    def __post_init__(self) -> None:
        for field in _LISTS_OF_NAMES:
            names = getattr(self, field) or ()
            object.__setattr__(self, field, (names,) if isinstance(names, str) else tuple(names))
        capacity = self.capacity
        if capacity is not None and (type(capacity) is not int or not 0 < capacity < 2**31):
            raise UsageError(f"capacity must be a positive 32-bit integer, not {capacity!r}")
        if self.tolerance is not None and not (self.check or self.tune):
            raise UsageError("a tolerance is only for the check; add --check (check=True)")
        self._check_quantization()

    def _check_quantization(self) -> None:
        if self.quantize not in (None, "weights", "dynamic", "int8"):
            raise UsageError(
                f"quantize must be 'weights', 'dynamic' or 'int8', not {self.quantize!r}"
            )
        if self.quantize != "int8" and (self.percentile is not None or self.int8_io):
            raise UsageError("--percentile and --int8-io need --quantize=int8")
        if not self.quantize and self.max_error is not None:
            raise UsageError("--max-error needs --quantize; for a float file, set --tolerance")
        if self.quantize and self.tolerance is not None:
            raise UsageError("a quantized file is checked against --max-error, not a tolerance")
