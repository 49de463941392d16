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

    def __post_init__(self) -> None:
        for field in _LISTS_OF_NAMES:
            names = getattr(self, field) or ()
            object.__setattr__(self, field, (names,) if isinstance(names, str) else tuple(names))
        capacity = self.capacity
        if capacity is not None and (type(capacity) is not int or not 0 < capacity < 2**31):
            raise UsageError(f"capacity must be a positive 32-bit integer, not {capacity!r}")
        has_calls = self.inputs is not None or self.tolerance is not None
        if has_calls and not (self.check or self.tune):
            raise UsageError(
                "inputs and a tolerance are only for the check; add --check (check=True)"
            )
