"""What a check returns or raises."""

from dataclasses import dataclass
from typing import Literal

from tfx_passes.errors import Error

Kind = Literal["wrong", "none", "not finite", "raises"]


class GradientError(Error, AssertionError):
    """A gradient is wrong, None or not finite, or computing it raises.

    ``input`` and ``index`` say which element; ``op_type`` and ``op_name`` which op is to blame.
    Each is None if it is not known.
    """

    def __init__(
        self,
        message: str,
        kind: Kind = "wrong",
        order: int = 1,
        input: str | None = None,
        index: tuple[int, ...] | None = None,
        op_type: str | None = None,
        op_name: str | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.order = order
        self.input = input
        self.index = index
        self.op_type = op_type
        self.op_name = op_name


@dataclass(frozen=True)
class CheckReport:
    """What a check that passed has shown."""

    order: int
    modes: tuple[str, ...]
    inputs: tuple[str, ...]
    elements: int
    precision: str  # The narrowest type that the differences were taken in.
    sharpness: float  # An error in one entry shows if it is this large, relative to a typical one.
    kinks: tuple[str, ...]  # Some of the elements at which the function has no derivative.
    unused: tuple[str, ...]  # Inputs whose gradient is None, and whose differences are zero.

    def __str__(self) -> str:
        lines = [
            f"gradients agree to order {self.order} in {' and '.join(self.modes)} mode: "
            f"{_count(self.elements, 'element')} of {_count(len(self.inputs), 'input')}, in "
            f"{self.precision}; an error of {self.sharpness:.0e} of a typical entry would show"
        ]
        if self.kinks:
            lines.append(f"no derivative at {_some(self.kinks)}; checked at a point nearby")
        if self.unused:
            lines.append(f"no output depends on {_some(self.unused)}")
        return "\n".join(lines)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
