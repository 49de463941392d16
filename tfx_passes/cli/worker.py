"""Running a job in a second process.

TensorFlow and the converters write straight to the file descriptors, stay deaf to signals for
minutes, and abort on some models. Kept apart, they can be silenced, stopped at once and outlived,
so that the first process always cleans up and has the last word.
"""

import importlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import Any

from tfx_passes.errors import Error, first_line

OnStep = Callable[[str], None]
_JOBS = "tfx_passes.cli.jobs"
# The worker finds modules where we do, and not in the current folder.
_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as worker; worker.serve()"


def call_in_worker(
    job: str, arguments: dict[str, Any], on_step: OnStep, debug: bool = False
) -> Any:
    """Return what the function ``job`` of ``jobs`` returns, or raise what it raises."""
    with tempfile.TemporaryDirectory(prefix="tfx-passes-") as scratch:
        worker = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if debug else subprocess.DEVNULL,
            env={**os.environ, "TMPDIR": scratch},
        )
        with worker:
            try:
                return _converse(worker, (job, arguments), on_step)
            finally:
                worker.kill()


def _converse(worker: Any, request: object, on_step: OnStep) -> Any:
    step = "starting TensorFlow"
    try:
        pickle.dump(request, worker.stdin)
        worker.stdin.flush()
        while (message := pickle.load(worker.stdout))[0] == "step":
            on_step(step := message[1])
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        status = worker.wait()
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise Error(
            f"TensorFlow or a converter crashed or ran out of memory ({how}) at the step "
            f"{step!r}; nothing was written, and --debug shows its last words"
        ) from None
    kind, content = message
    if kind == "error":
        raise content
    return content


class _StepHandler(logging.Handler):
    def __init__(self, on_step: OnStep) -> None:
        super().__init__()
        self._on_step = on_step

    def emit(self, record: logging.LogRecord) -> None:
        self._on_step(record.getMessage())


def call_here(job: str, arguments: dict[str, Any], on_step: OnStep, debug: bool = False) -> Any:
    """What the worker does with a request."""
    logger, handler = logging.getLogger("tfx_passes"), _StepHandler(on_step)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        jobs = importlib.import_module(_JOBS)
        for path in arguments.pop("load_library", None) or ():
            jobs.load_library(path)
        for name in arguments.pop("import", None) or ():
            jobs.import_layers(name)
        return getattr(jobs, job)(**arguments)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def as_error(error: BaseException) -> Error:
    """``error`` itself if it was raised on purpose, or else one line about it."""
    if isinstance(error, Error):
        return error
    if isinstance(error, MemoryError):
        return Error("out of memory; nothing was written")
    if isinstance(error, OSError) and error.strerror:
        return Error(error.strerror + (f": {error.filename!r}" if error.filename else ""))
    return Error(
        f"unexpected {type(error).__name__}: {first_line(error)}; --debug shows the traceback"
    )


def serve() -> None:
    """The worker's main function: one request in, then steps and one answer out."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    job, arguments = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def send(kind: str, content: object) -> None:
        sys.stdout.flush()
        channel.write(pickle.dumps((kind, content)))
        channel.flush()

    try:
        send("result", call_here(job, arguments, lambda step: send("step", step)))
    except OSError as error:  # Whoever staged the outputs knows which path to name.
        traceback.print_exc()
        send("error", OSError(error.errno, error.strerror or str(error), error.filename))
    except (Exception, SystemExit) as error:  # noqa: BLE001
        traceback.print_exc()
        send("error", as_error(error))


def _end_with_parent() -> None:
    os.read(0, 1)  # Returns when the other end of the pipe closes.
    os._exit(1)
