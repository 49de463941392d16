"""Reading the equation of an Einsum."""

# A letter, or for an axis under the ellipsis its place counted from the end: -1, -2, ...
Labels = list[str | int]


def terms(equation: bytes) -> tuple[list[str], str]:
    """The part for each operand, and the part for the result."""
    operands, _, result = equation.decode().replace(" ", "").partition("->")
    return operands.split(","), result


def ellipsis_rank(term: str, rank: int) -> int:
    """How many axes of a tensor its term has no letter for."""
    return rank - len(term.replace("...", ""))


def axis_labels(term: str, under_ellipsis: int) -> Labels:
    front, dots, back = term.partition("...")
    return [*front, *range(-under_ellipsis if dots else 0, 0), *back]
