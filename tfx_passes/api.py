"""The three ways in: a SavedModel, a function and a GraphDef."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfx_passes._tf_private import tracing_options
from tfx_passes.checking.check import check_output, failure_message
from tfx_passes.checking.comparison import check_tolerance
from tfx_passes.checking.cuts import find_cut
from tfx_passes.checking.edits import Edits
from tfx_passes.checking.reading import check_reading
from tfx_passes.checking.tuning import fastest
from tfx_passes.errors import CheckError, UsageError
from tfx_passes.formats.attached_gradients import describe_to_objects
from tfx_passes.formats.disk.locating import locate
from tfx_passes.formats.disk.outputs import PathLike, Staged, bytes_in, staged_outputs
from tfx_passes.formats.function.traced import TracedFunction
from tfx_passes.formats.graph_def.frozen import write_frozen_graph
from tfx_passes.formats.graph_def.model import GraphDefModel
from tfx_passes.formats.saved_model.model import read_saved_model, write_saved_model
from tfx_passes.formats.saved_model.stored_weights import store_weights_apart
from tfx_passes.formats.sources import as_saved_model
from tfx_passes.manager import PassManager, progress
from tfx_passes.pages.outline import outline_of
from tfx_passes.rewriting.given import Inputs, read_inputs
from tfx_passes.rewriting.idle import IdlePasses
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.passes import Passes
from tfx_passes.rewriting.report import PassReport, Report


def transform_saved_model(
    src: PathLike,
    dst: PathLike,
    passes: Passes | None = None,
    target: str | None = None,
    capacity: int | None = None,
    *,
    skip: Iterable[str] = (),
    allow_ops: Iterable[str] = (),
    outputs: Iterable[str] = (),
    check: bool = False,
    tune: bool = False,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
    graph_def: PathLike | None = None,
    verify: bool = False,
    dump_dir: PathLike | None = None,
    dump_passes: Iterable[str] = (),
    trust: bool = False,
) -> Report:
    """Write a transformed copy of the SavedModel ``src`` to the new folder ``dst``.

    ``src`` may also be a folder of numbered versions, a Keras or ``.tflite`` file, or a frozen
    GraphDef file, whose ``outputs`` are by default the nodes that nothing reads. Python code in a
    Keras file is run only with ``trust``.

    ``passes`` run first, then the pipeline of ``target``; with neither, the target is ``tf``.
    ``capacity`` bounds what grows without a derivable bound, where the target needs one. ``skip``
    names passes of the target to leave out, and ``allow_ops`` op types that are to pass although
    the target's stock consumer lacks them.

    ``check`` runs both models, in TensorFlow and then in the target's consumer, and raises
    ``CheckError`` with nothing written unless they agree within the relative ``tolerance``.
    ``inputs`` are its calls, each a dict of arrays or an ``.npz`` file; signatures that none of
    them fits get seeded ones. ``tune`` times several pipelines of target ``tf`` on those calls, and
    keeps the fastest that agrees. The pass ``quantize-int8`` calibrates on ``inputs``.

    ``graph_def`` names a new file that also receives the result, as one frozen GraphDef.
    ``verify`` checks the IR after every pass, and ``dump_dir`` receives it as text before and
    after each pass (or those in ``dump_passes``).
    """
    options = Options(
        passes, target, capacity, skip, allow_ops, verify, dump_dir, dump_passes,
        list(outputs), check, tune, inputs, tolerance, trust,
    )  # fmt: skip
    with staged_outputs(locate(src), dst, graph_def=graph_def, dump_dir=dump_dir) as staged:
        return transform_into(Path(src), staged, options)


def transform_into(path: Path, staged: Staged, options: Options) -> Report:
    """The work of ``transform_saved_model``, which the command line does in another process."""
    given = read_inputs(options.inputs)  # Once, since they may come from a generator.
    manager = PassManager(dataclasses.replace(options, inputs=given or None))
    if options.tune and not (manager.target and manager.target.alternatives):
        raise UsageError("only target tf can be tuned; add --target=tf, or leave --tune out")
    check_tolerance(options.tolerance)
    with as_saved_model(path, options.outputs, options.trust) as (source, notes):
        preamble = [PassReport("read", notes=notes)] if notes else []
        if options.tune:
            manager, trial = fastest(
                manager, lambda each, to: _write_transformed(source, Staged(to), each)[0], given
            )
            preamble.append(trial)
        report, edits = _write_transformed(source, staged, manager)
        report.passes[:0] = preamble
        report.bytes_before, report.bytes_after = bytes_in(locate(path)), bytes_in(staged.model)
        try:
            if options.check:
                report.checks = check_reading(path, source, given, options.tolerance)
                report.checks += check_output(
                    source, staged.model, report.target, given, options.tolerance, edits
                )
        except CheckError as error:
            raise CheckError(failure_message(error, options, edits)) from error
    return report


def _write_transformed(source: Path, staged: Staged, manager: PassManager) -> tuple[Report, Edits]:
    progress.info("reading %s", source)
    model = read_saved_model(source, skim=not (manager.passes or manager.target))
    names = list(model.module.signatures)
    targets = [manager.target] if manager.target else []
    before = outline_of(model.module, targets)
    report = manager.run(model.module, functools.partial(find_cut, source, manager))
    report.before, report.after = before, outline_of(model.module, [])
    report.after["blockers"] = {target.name: [] for target in targets}  # Or it was refused.
    edits = Edits.of(model.module, names)
    progress.info("writing the model")
    if staged.graph_def:
        notes = write_frozen_graph(
            model.module, model.meta_graph.graph_def.versions, staged.graph_def
        )
        report.passes.append(PassReport("graph-def", notes=notes))
    describe_to_objects(model.module, model.meta_graph.object_graph_def)
    is_apart = manager.target and manager.target.prefers_variables
    notes = store_weights_apart(model.module) if is_apart else []
    if notes := notes + write_saved_model(model, staged.model):
        report.passes.append(PassReport("write", notes=notes))
    return report, edits


def transform_graph_def(
    graph_def: GraphDef,
    outputs: Iterable[str],
    passes: Passes | None = None,
    target: str | None = None,
    capacity: int | None = None,
    *,
    skip: Iterable[str] = (),
    allow_ops: Iterable[str] = (),
    on_report: Callable[[Report], None] | None = None,
) -> GraphDef:
    """A transformed copy of ``graph_def`` that computes ``outputs``, given as node or tensor names.

    Outputs and placeholders keep their names. ``on_report`` is called with the report.
    """
    manager = PassManager(Options(passes, target, capacity, skip, allow_ops))
    model = GraphDefModel(graph_def, outputs)
    report = manager.run(model.module)
    if on_report:
        on_report(report)
    edits = [(entry.name, entry.changes) for entry in report.passes]
    return model.write(repr((edits, capacity)) if report.changed else None)


def rewrite(
    fn: Callable[..., Any] | None = None,
    passes: Passes | None = None,
    target: str | None = None,
    capacity: int | None = None,
    *,
    skip: Iterable[str] = (),
    allow_ops: Iterable[str] = (),
    on_report: Callable[[Report], None] | None = None,
) -> Any:
    """A ``tf.function`` that runs each trace of ``fn`` through the passes. Also a decorator.

    It shares the variables of ``fn`` and is differentiable. ``on_report`` is called with the
    report of each trace. Without it, there is one warning for a named pass that changes nothing.
    """
    if fn is None:
        return functools.partial(
            rewrite,
            passes=passes,
            target=target,
            capacity=capacity,
            skip=skip,
            allow_ops=allow_ops,
            on_report=on_report,
        )
    if not callable(fn):
        raise UsageError(f"rewrite needs a function, not {fn!r}; pass the passes by keyword")
    manager = PassManager(Options(passes, target, capacity, skip, allow_ops))
    idle = IdlePasses(manager.passes)
    is_traced = isinstance(fn, tf.types.experimental.PolymorphicFunction)
    original: Any = fn if is_traced else tf.function(fn)
    is_method = next(iter(inspect.signature(original.python_function).parameters), "") == "self"

    def rewritten(*args: Any, **kwargs: Any) -> Any:
        function = original
        if is_method:  # Binding gives each instance its own traces and variables.
            function, args = original.__get__(args[0], type(args[0])), args[1:]
        # The arguments are captured, so their structure stays TensorFlow's business.
        closure = tf.function(lambda: function(*args, **kwargs), autograph=False)
        traced = TracedFunction(closure.get_concrete_function())
        report = manager.run(traced.module)
        if on_report:
            on_report(report)
        else:
            idle.see(report)
            idle.warn()
        return traced.build()()

    return tf.function(
        tf.__internal__.decorator.make_decorator(original.python_function, rewritten),
        input_signature=original.input_signature,
        autograph=False,
        **tracing_options(original),
    )
