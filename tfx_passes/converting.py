"""From any model to a checked ``.tflite`` or ``.onnx`` file."""

import contextlib
import dataclasses
import functools
import gc
import logging
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import EncodeError

from tfx_passes import catalog
from tfx_passes.api import transform_into
from tfx_passes.backends import FILE_BACKENDS, Backend
from tfx_passes.backends.backend import name_of, served_nodes
from tfx_passes.backends.pieces import LOWER_OPS_FOR_FILE
from tfx_passes.checking.blame import blame
from tfx_passes.checking.check import failure_message
from tfx_passes.checking.comparison import check_tolerance
from tfx_passes.checking.consumers import DEFAULT_SIGNATURE, open_file
from tfx_passes.checking.cuts import find_cut
from tfx_passes.checking.draws import Specs
from tfx_passes.checking.edits import DROPPED, Edits
from tfx_passes.checking.files import FileCheck
from tfx_passes.checking.interface import common_specs, specs_of
from tfx_passes.checking.quantized import Grids, measure, taking_floats
from tfx_passes.checking.reading import check_reading
from tfx_passes.checking.reference import Reference
from tfx_passes.checking.trust import require_harmless
from tfx_passes.errors import CheckError, RefusedError, UsageError, printable
from tfx_passes.formats.disk.locating import locate
from tfx_passes.formats.disk.outputs import (
    PathLike,
    Staged,
    bytes_in,
    ending_of,
    preprocessing_folder,
    staged_conversion,
    state_file,
)
from tfx_passes.formats.live import as_path
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.formats.saved_model.state import write_initial_state
from tfx_passes.formats.sources import as_saved_model
from tfx_passes.int8.quantize_int8 import DEFAULT_MAX_ERROR, QuantizeInt8
from tfx_passes.ir import Module, format_type
from tfx_passes.manager import PassManager
from tfx_passes.ops.state import only_logs
from tfx_passes.pages.outline import outline_of
from tfx_passes.preprocessing import Split, split_off_text
from tfx_passes.rewriting.given import Given, Inputs, read_inputs
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.passes import Passes
from tfx_passes.rewriting.report import FileReport, PassReport

progress = logging.getLogger("tfx_passes")


def convert(
    src: Any,
    dst: PathLike,
    passes: Passes | None = None,
    capacity: int | None = None,
    inputs: Inputs | None = None,
    quantize: str | None = None,
    check: bool = True,
    trust: bool = False,
    *,
    signature: str | None = None,
    tolerance: float | None = None,
    outputs: Iterable[str] = (),
    max_error: float | None = None,
    percentile: float | None = None,
    int8_io: bool = False,
) -> FileReport:
    """Write the model ``src`` to the new file ``dst``, which ends in ``.tflite`` or ``.onnx``.

    ``src`` is a path that ``transform_saved_model`` reads, a Keras model, a ``tf.Module`` or a
    ``tf.function``. ``passes`` run first. A ``.tflite`` has every signature, and an ``.onnx`` has
    ``serving_default`` or the only one; ``signature`` picks another. If the model has state, its
    first values go to ``dst + ".state.npz"``. If it starts with text ops, those go to the
    SavedModel ``dst + ".preprocessing"``, whose outputs the file takes.

    ``check`` runs the file and the original, on ``inputs`` and on seeded calls, and raises
    ``CheckError`` with nothing written unless they agree within the relative ``tolerance``. Each of
    ``inputs`` is a dict of arrays or an ``.npz`` file. Without ``trust``, it raises
    ``RefusedError`` for a model that could write files or run Python.

    ``quantize="weights"`` stores those as int8. ``"dynamic"`` also multiplies matrices in int8, in
    ranges that it finds in each call. ``"int8"`` computes all that it can in int8, and calibrates
    on ``inputs``; a ``percentile`` below 100 leaves rare values out of the ranges. The worst layers
    stay in floats until each output's relative error is at most ``max_error``, by default 0.1.
    With ``int8_io``, float inputs and outputs become int8.

    The report's ``usage`` is Python code that calls the file.
    """
    ending_of(dst)
    examples = read_inputs(inputs)
    options = Options(
        passes, capacity=capacity, outputs=list(outputs), check=check, trust=trust,
        inputs=examples if check or quantize else None, tolerance=tolerance if check else None,
        signature=signature, quantize=quantize, max_error=max_error, percentile=percentile,
        int8_io=int8_io,
    )  # fmt: skip
    with (
        as_path(src, [example.arrays for example in examples]) as path,
        staged_conversion(locate(path), dst) as staged,
    ):
        return convert_into(path, staged.model, Path(dst), options)


def convert_into(path: Path, file: Path, destination: Path, options: Options) -> FileReport:
    """The work of ``convert``. ``file`` is going to be renamed to ``destination``."""
    backend = FILE_BACKENDS[ending_of(destination)]
    if missing := backend.runtime.missing_modules():
        raise UsageError(
            f"writing .{backend.name} files needs {' and '.join(missing)}; install this package "
            f"with its [{backend.name}] extra, as in pip install '.[{backend.name}]'"
        )
    check_tolerance(options.tolerance)
    given = read_inputs(options.inputs)
    options = dataclasses.replace(options, inputs=given or None)
    backend = _quantizing(backend, options)
    with (
        as_saved_model(path, options.outputs, options.trust) as (original, notes),
        _extended(original, options) as (source, options, earlier),
    ):
        written = _write_whole_or_split(source, file, backend, options)
        gc.collect()  # The graph's nodes refer to each other, and hold on to folded weights.
        report = written.report
        report.passes[:0] = earlier
        report.shown_passes += len(earlier)
        if notes:
            report.tell_first("read", notes)
        report.bytes_before, report.bytes_after = bytes_in(locate(path)), bytes_in(file)
        report.usage = _usage(written, backend, destination)
        report.checks = ["NOT run, so the file was not compared with the model"]
        if options.check:
            reading = check_reading(path, original, given, options.tolerance)
            report.checks = reading + _check(source, file, written, given, options)
    return report


def _quantizing(backend: Backend, options: Options) -> Backend:
    """The pass runs before ops are lowered, so that it sees layers and not workarounds."""
    if any(step.takes_inputs for step in catalog.resolve(options.passes or [])):
        raise UsageError("for an int8 file, use --quantize=int8 in place of the pass quantize-int8")
    if not options.quantize:
        return backend
    given = {"max-error": options.max_error, "percentile": options.percentile}
    given |= {"only-weights": options.quantize != "int8", "int8-io": options.int8_io}
    settings = " ".join(f"{key}={value}" for key, value in given.items() if value is not None)
    passes = list(backend.passes)
    passes.insert(passes.index(LOWER_OPS_FOR_FILE[0]), f"{QuantizeInt8.name}{{{settings}}}")
    if options.quantize == "int8":
        passes = [spec for spec in passes if spec not in backend.only_for_floats]
    return dataclasses.replace(backend, passes=tuple(passes))


@contextlib.contextmanager
def _extended(source: Path, options: Options) -> Iterator[tuple[Path, Options, list[PassReport]]]:
    """Passes that add results run first, so that TensorFlow has answers to check those against."""
    passes = catalog.resolve(options.passes or [])
    count = max((number for number, step in enumerate(passes, 1) if step.adds_results), default=0)
    if not count:
        yield source, options, []
        return
    with tempfile.TemporaryDirectory() as folder:
        report = transform_into(source, Staged(Path(folder)), Options(passes[:count]))
        yield Path(folder), dataclasses.replace(options, passes=passes[count:]), report.passes


@dataclass(frozen=True)
class _Written:
    """All that is kept of the graph, whose memory the check needs."""

    report: FileReport
    manager: PassManager
    edits: Edits
    inputs: dict[str, Specs]  # Of each signature, with the state.
    state: list[str]
    grids: dict[str, Grids]
    split: Split | None = None


def _write_whole_or_split(source: Path, file: Path, backend: Backend, options: Options) -> _Written:
    progress.info("reading %s", source)
    model, first = read_saved_model(source), []
    if options.check and not options.trust:
        require_harmless(model)
    if options.signature or backend.has_one_signature:
        first = [f"keep-signatures{{only={options.signature or ''} main=true}}"]
    try:
        only_one = dataclasses.replace(backend, passes=(*first, *backend.passes))
        return _write(model.module, source, file, only_one, options)
    except RefusedError:
        with tempfile.TemporaryDirectory() as scratch:
            rest = Path(scratch, "rest")
            passes = PassManager(options, backend).passes + catalog.resolve(first)
            split = split_off_text(source, passes, preprocessing_folder(file), rest)
            if split is None:
                raise
            inputs = split.preprocessed(read_inputs(options.inputs)) if options.quantize else None
            options = dataclasses.replace(options, passes=None, inputs=inputs)
            written = _write(read_saved_model(rest).module, rest, file, backend, options)
    note = f"{backend.runtime.title} has no text ops, so those are in a SavedModel beside the file"
    written.report.tell_first("split", [note])
    return dataclasses.replace(written, edits=split.edits, split=split)


def _write(
    module: Module, source: Path, file: Path, backend: Backend, options: Options
) -> _Written:
    names = list(module.signatures)
    manager, before = PassManager(options, backend), outline_of(module, [])
    run = manager.run(module, functools.partial(find_cut, source, manager))
    report = FileReport(**vars(run), shown_passes=len(manager.passes))
    report.before, report.after = before, outline_of(module, [])
    if prints := [node.name for node in served_nodes(module) if only_logs(node.op, node.attrs)]:
        report.tell_first("write", [f"a file cannot print, so it lacks {prints}"])
    progress.info("writing the file")
    assert backend.write is not None
    module.rounds_in_each_call = options.quantize == "dynamic"
    try:
        float_ops = backend.write(module, file)
    except EncodeError:
        raise RefusedError("the file would pass 2 GB; cut the model into parts") from None
    write_initial_state(module, state_file(file))
    if options.quantize:
        entry = next(each for each in report.passes if name_of(each.name) == QuantizeInt8.name)
        report.show(entry)
        if options.quantize == "int8":
            counts = ", ".join(f"{count} {op}" for op, count in float_ops.most_common())
            entry.notes.append(f"ops left in floats: {counts or 'none'}")
    grids = {name: (s.input_grids, s.output_grids) for name, s in module.signatures.items()}
    state = [*module.initial_state]
    return _Written(report, manager, Edits.of(module, names), specs_of(module), state, grids)


def _check(
    source: Path, file: Path, written: _Written, given: list[Given], options: Options
) -> list[str]:
    backend, edits, tolerance = written.manager.target, written.edits, options.tolerance
    assert backend is not None
    specs = {
        name: {key: spec for key, spec in inputs.items() if key not in written.state}
        for name, inputs in (written.split or written).inputs.items()
    }
    result, runtime = None, taking_floats(backend.runtime, written.grids)
    if written.split:
        runtime = written.split.in_front_of(runtime, written.inputs)
    try:
        reference = Reference(source, common_specs(source, specs, edits), given, thorough=True)
        gc.collect()  # The original is unloaded before the file is opened.
        opener = functools.partial(open_file, runtime, file, written.inputs)
        if options.quantize:
            limit = DEFAULT_MAX_ERROR if options.max_error is None else options.max_error
            sentences = measure(reference, runtime, opener, limit, edits)
        else:
            result = FileCheck(reference, runtime, opener, tolerance, edits)
            sentences = result.sentences()
    except CheckError as error:
        cause = str(error)
        wrong = [o for o in result.comparison.outputs if o.problem] if result else []
        if wrong and not written.split:
            cause += f"; {blame(reference, written.manager, wrong[0], tolerance)}"
        raise CheckError(failure_message(cause, options, edits)) from error
    others = {name: why for name, why in edits.left_out.items() if why != DROPPED}
    return [
        *(f"not compared: signature {name!r} {why}" for name, why in others.items()),
        *sentences,
    ]


def _blank_dict(name: str, specs: Specs) -> str:
    types = ", ".join(format_type(spec.dtype, spec.shape) for spec in specs.values())
    entries = ", ".join(f"{key!r}: ..." for key in specs)
    return f"{name} = {{{entries}}}" + f"  # {types}" * bool(specs)


def _usage(written: _Written, backend: Backend, file: Path) -> str:
    name = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in written.inputs else next(iter(written.inputs))
    specs = written.inputs[name]
    state = [key for key in specs if key in written.state]
    lines = [line.format(file=str(file), signature=name) for line in backend.runtime.opening]
    fed = {key: spec for key, spec in specs.items() if key not in state}
    if written.split and name in written.split.taken:
        whole, folder = written.split.inputs[name], str(preprocessing_folder(file))
        lines.insert(0, "import tensorflow as tf")
        lines.append(f"preprocessing = tf.saved_model.load({folder!r})")
        lines.append(_blank_dict("texts", {key: whole[key] for key in written.split.taken[name]}))
        lines.append(_blank_dict("inputs", {key: fed[key] for key in fed if key in whole}))
        lines.append("tensors = {name: tf.constant(value) for name, value in texts.items()}")
        lines.append(f"for name, tensor in preprocessing.signatures[{name!r}](**tensors).items():")
        lines.append("    inputs[name] = tensor.numpy()")
    else:
        lines.append(_blank_dict("inputs", fed))
    input_grids, output_grids = written.grids[name]
    for key, (step, zero) in input_grids.items():
        integers = f"numpy.rint(inputs[{key!r}] / {step:.9g}) + {zero}"
        lines.append(f"inputs[{key!r}] = numpy.array(numpy.clip({integers}, -128, 127), 'int8')")
    if state or input_grids or output_grids:
        lines.insert(0, "import numpy")
    if state:
        lines.append(f"first = numpy.load({str(state_file(file))!r})")
        lines.append(f"state = {{name: first[name] for name in {state!r}}}")
    lines.append(backend.runtime.calling.format(feed="inputs | state" if state else "inputs"))
    if state:
        lines.append(
            "state = {name: outputs['next_' + name] for name in state}  # For the next call."
        )
    for key, (step, zero) in output_grids.items():
        lines.append(f"outputs[{key!r}] = (numpy.float32(outputs[{key!r}]) - {zero}) * {step:.9g}")
    return "\n".join(map(printable, lines))
