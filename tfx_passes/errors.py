"""The exceptions that callers can catch. Each message names the cause and the way out."""

import difflib
import re
from collections.abc import Iterable


class Error(Exception):
    """The base of every error that tfx-passes raises on purpose."""


class ModelError(Error):
    """A model cannot be read or written."""


class UsageError(Error):
    """A pass, target, option or path cannot be used as given."""


class RefusedError(Error):
    """The model is valid, but cannot be brought to the form that was asked for."""


class CheckError(Error):
    """The transformed model could not be shown to compute the same as the original."""


class InvalidGraphError(Error):
    """The IR breaks an invariant: either the input is damaged or a pass has a bug."""


def printable(text: str) -> str:
    """``text`` with its control characters spelled out, so that it stays one plain line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest names, or else a few of the known ones."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(word, names):
        return f"Did you mean {' or '.join(map(repr, nearest))}?"
    if not names:
        return "There are none."
    return printable(f"Choose from {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}.")


def first_line(error: BaseException) -> str:
    """The line of a TensorFlow or converter error that states its cause."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line[0].isspace()]
    preamble: tuple[str, ...] = (
        "Graph execution error",
        "Detected at",
        "in user code",
        "<stack traces",
    )
    preamble += ("Exception encountered when calling",)  # Keras then gives the cause in bold.
    line = next((line for line in lines if not line.startswith(preamble)), type(error).__name__)
    return printable(" ".join(re.sub(r"\x1b\[[01]m", "", line).split())[:300])


# Where the converters and XLA state the cause, amid pages of context.
_CAUSES = (
    r"((?:TF Select|Custom) ops: .+)",
    r"error: (?:loc\(.*?\): )?(.+)",
    r"(No registered '\w+' OpKernel for \w+)",
)


def cause_of(error: BaseException) -> str:
    """One line out of a consumer's error."""
    if match := re.search(r"Op type not registered '(\w+)'", str(error)):
        return f"the op {match[1]} is not registered; give its library with --load-library"
    matches = (re.search(pattern, str(error)) for pattern in _CAUSES)
    if match := next(filter(None, matches), None):
        return " ".join(match[1].split())[:300]
    return re.sub(r"\s*\{\{function_node \S+\}\}", "", first_line(error)).strip()
