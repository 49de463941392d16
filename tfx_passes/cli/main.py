"""The ``tfx-passes`` program: arguments in, text and an exit status out."""

import dataclasses
import os
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from tfx_passes import __version__
from tfx_passes.cli import arguments
from tfx_passes.cli.console import Progress, complain, show
from tfx_passes.cli.worker import as_error, call_in_worker
from tfx_passes.errors import CheckError, UsageError
from tfx_passes.formats.disk.locating import locate
from tfx_passes.formats.disk.outputs import (
    companions,
    ending_of,
    staged_conversion,
    staged_outputs,
    write_page,
)
from tfx_passes.pages.report_page import report_page, stored_report_page
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.report import Report

Job = Callable[..., Any]  # Takes the name of a function in `jobs`, and its keyword arguments.
_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class _Stopped(BaseException):
    """Unwinds the stack, so that what is staged gets removed. Its argument is the signal."""


def main() -> NoReturn:
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _stop)
    try:
        sys.exit(run(sys.argv[1:]))
    except _Stopped as stopped:
        complain(f"stopped by {signal.Signals(stopped.args[0]).name}")
        # Dying of the signal tells a shell to stop its script as well.
        signal.signal(stopped.args[0], signal.SIG_DFL)
        signal.raise_signal(stopped.args[0])
        sys.exit(1)


def _stop(number: int, _: object) -> None:
    for other in _STOP_SIGNALS:  # A second Ctrl-C must not cut the clean-up short.
        signal.signal(other, signal.SIG_IGN)
    raise _Stopped(number)


def run(words: Sequence[str], call: Callable[..., Any] = call_in_worker) -> int:
    """Carry out a command line and return its exit status."""
    try:
        _dispatch(list(words), call)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:  # noqa: BLE001
        if "--debug" in words:
            traceback.print_exc()
        complain(str(as_error(error)))
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _dispatch(words: list[str], call: Callable[..., Any]) -> None:
    asks_for_help = {"--help", "-help", "-h"}
    if not words:
        raise UsageError(
            f"give a command: {', '.join(arguments.COMMANDS)}; see 'tfx-passes --help'"
        )
    name, *rest = words
    if name == "--version":
        show(f"tfx-passes {__version__}")
    elif name in (*asks_for_help, "help"):
        show(arguments.command_help(rest[0]) if rest else arguments.general_help())
    elif asks_for_help.intersection(rest):
        show(arguments.command_help(name))
    else:
        operands, options = arguments.parse(name, rest)
        debug = options.pop("debug")
        loaded = {key: options.pop(key, None) for key in ("load_library", "import")}

        def job(function: str, **keywords: Any) -> Any:
            with Progress(enabled=not options.get("quiet")) as progress:
                return call(function, keywords | loaded, progress, debug)

        _COMMANDS[name](job, *operands, **options)


def _convert(
    job: Job,
    source: str,
    output: str,
    *,
    report: str | None,
    no_check: bool,
    quiet: bool,
    **flags: Any,
) -> None:
    ending_of(output)
    if no_check and (flags["tolerance"] is not None or (flags["inputs"] and not flags["quantize"])):
        raise UsageError("--inputs and --tolerance are only for the check; leave out --no-check")
    options = Options(check=not no_check, **flags)
    with staged_conversion(locate(source), output, report) as staged:
        paths = {"source": Path(source), "file": staged.model, "destination": Path(output)}
        result = job("convert", options=options, **paths)
        if staged.report:
            staged.report.write_text(result.to_json() + "\n", encoding="utf-8")
    written = " and ".join([output, *(str(path) for path in companions(output) if path.exists())])
    code = textwrap.indent(result.usage, "    ")
    _sum_up(result, f"wrote {written}; call it like this:\n\n{code}", quiet)


def _sum_up(result: Report, last_words: str, quiet: bool) -> None:
    if not quiet:
        show(f"{result}\n{last_words}")
    for gap in result.gaps if quiet else ():  # Silence would claim more than was checked.
        complain(f"check: {gap}")


def _transform(
    job: Job,
    source: str,
    output: str,
    *,
    graph_def: str | None,
    report: str | None,
    html: str | None,
    quiet: bool,
    **flags: Any,
) -> None:
    options = Options(**flags)
    dump_dir = options.dump_dir
    if options.dump_passes and not dump_dir:
        raise UsageError("--dump-passes needs a place to write to; add --dump-dir=DIR")
    with staged_outputs(
        locate(source), output, graph_def=graph_def, report=report, html=html, dump_dir=dump_dir
    ) as staged:
        result = job("transform", source=Path(source), staged=staged, options=options)
        if staged.report:
            staged.report.write_text(result.to_json() + "\n", encoding="utf-8")
        if staged.html:
            page = report_page(dataclasses.asdict(result), Path(source).resolve().name)
            staged.html.write_text(page, encoding="utf-8")
    _sum_up(result, f"wrote {output}", quiet)


def _inspect(job: Job, source: str, *, html: str | None, **flags: Any) -> None:
    path, options = Path(source), Options(**flags)
    if not html:
        show(job("inspect", source=path, as_page=False, options=options))
        return
    if path.suffix != ".json":
        write_page(
            locate(path), html, lambda: job("inspect", source=path, as_page=True, options=options)
        )
    elif options != Options():
        raise UsageError("a report shows a run that is over; give a model to try other passes")
    else:
        write_page(path, html, lambda: stored_report_page(path))
    show(f"wrote {html}")


def _compare(job: Job, first: str, second: str, *, quiet: bool, **options: Any) -> None:
    table, failure = job("compare", first=Path(first), second=Path(second), **options)
    if not quiet:
        show(table)
    if failure:
        raise CheckError(failure)


def _check_gradients(job: Job, source: str, *, quiet: bool, **options: Any) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    text, failure = job("check_gradients", source=Path(source), **given)
    if not quiet:
        show(text)
    if failure:
        raise CheckError(failure)


def _passes(job: Job, name: str | None = None) -> None:
    show(job("passes", name=name))


_COMMANDS: dict[str, Callable[..., None]] = {
    "convert": _convert,
    "transform": _transform,
    "inspect": _inspect,
    "compare": _compare,
    "check-gradients": _check_gradients,
    "passes": _passes,
}
