"""What the user sees: results, progress and errors, with nothing that could steer a terminal."""

from __future__ import annotations

import shutil
import sys
import threading

from tfx_passes.errors import printable

_SECONDS_BETWEEN_LINES = 3.0


def show(text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    encoding = sys.stdout.encoding or "utf-8"
    print(lines.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def complain(message: str) -> None:
    print(f"tfx-passes: {printable(message)}", file=sys.stderr, flush=True)


class Progress:
    """The current step, on standard error.

    A terminal gets one line that is rewritten and finally erased. A log gets a line every few
    seconds, so that quick work leaves none.
    """

    def __init__(self, enabled: bool = True) -> None:
        self._enabled = enabled
        self._on_terminal = sys.stderr.isatty()
        self._step = ""
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Progress:
        self._redraw("starting TensorFlow")
        return self

    def __call__(self, step: str) -> None:
        self._step = printable(step)
        self._redraw(self._step)
        if self._enabled and not self._on_terminal and not (self._timer and self._timer.is_alive()):
            self._timer = threading.Timer(_SECONDS_BETWEEN_LINES, self._log)
            self._timer.start()

    def __exit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        self._redraw("")

    def _log(self) -> None:
        print(f"{self._step} ...", file=sys.stderr, flush=True)

    def _redraw(self, text: str) -> None:
        if self._enabled and self._on_terminal:
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{text[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
