"""Running the passes that the user named, and then those of the target."""

from __future__ import annotations

import copy
import dataclasses
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfx_passes import catalog
from tfx_passes.backends import DEFAULT_BACKEND, Backend, find_backend
from tfx_passes.backends.backend import name_of
from tfx_passes.errors import InvalidGraphError, RefusedError, UsageError, suggestion
from tfx_passes.ir import Module, format_module, verify
from tfx_passes.ir.load import paused_gc
from tfx_passes.ir.validation import validate
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.given import read_inputs
from tfx_passes.rewriting.options import Options
from tfx_passes.rewriting.passes import Pass
from tfx_passes.rewriting.report import PassReport, Report

_MOST_ROUNDS = 10  # Of a target that repeats; models settle in two or three.
progress = logging.getLogger("tfx_passes")


class PassManager:
    """A pipeline: the given passes, then the target's. All names are checked up front."""

    def __init__(self, options: Options, target: Backend | None = None) -> None:
        """``target`` stands in for the one that ``options`` name."""
        self.options = options
        is_default = options.passes is None and options.target is None
        name = DEFAULT_BACKEND if is_default else options.target
        if target is None and name is not None:
            target = find_backend(name)
        self._target_name = target.name if target else None
        allowed = frozenset(options.allow_ops)
        self.target = target and dataclasses.replace(target, allowed_ops=allowed)
        self.passes = catalog.resolve([] if options.passes is None else options.passes)

        targets = (self.target, *self.target.alternatives) if self.target else ()
        own = {name_of(spec) for target in targets for spec in target.passes}
        for unknown in sorted(set(options.skip) - own):
            raise UsageError(
                f"cannot skip {unknown!r}: it is no pass of the target. {suggestion(unknown, own)}"
            )
        names = {step.name for step in self.pipeline(is_live=False)}
        self._inputs = []
        if any(step.takes_inputs for step in self.pipeline(is_live=False)):
            self._inputs = read_inputs(options.inputs)
        elif options.inputs is not None and not (options.check or options.tune):
            raise UsageError(
                "inputs are only for the check and for calibration; add --check (check=True)"
            )
        for unknown in sorted(set(options.dump_passes) - names):
            raise UsageError(
                f"cannot dump {unknown!r}: it does not run. {suggestion(unknown, names)}"
            )

    def aimed_at(self, target: Backend | None) -> PassManager:
        """The same passes and settings, with another target."""
        other = copy.copy(self)
        other.target = target
        return other

    def only_first(self, count: int) -> PassManager:
        """The start of the pipeline for a stored model. The passes still see the target."""
        other = self.aimed_at(self.target and dataclasses.replace(self.target, passes=()))
        other.passes = self.pipeline(is_live=False)[:count]
        return other

    def pipeline(self, is_live: bool) -> list[Pass]:
        own = catalog.resolve(self.target.pipeline(is_live) if self.target else [])
        return self.passes + [step for step in own if step.name not in self.options.skip]

    def run(self, module: Module, find_cut: Callable[[Module], str | None] | None = None) -> Report:
        """Transform ``module`` in place; raise ``RefusedError`` if the target is not reached.

        ``find_cut`` may then give the pass that cuts off what is in the way.
        """
        report = self.attempt(module)
        if self.target and self.target.explain(module, report):
            problems = self.target.explain(module, report, find_cut and find_cut(module))
            more = f" ({len(problems) - 1} more: see 'tfx-passes inspect')" if problems[1:] else ""
            raise RefusedError(f"cannot reach target {self.target.name!r}: {problems[0]}{more}")
        return report

    def attempt(self, module: Module) -> Report:
        """Like ``run``, but whatever still blocks the target is left for the caller to find."""
        pipeline = self.pipeline(module.is_live)
        report = Report(self._target_name, nodes_before=_count_nodes(module))
        if pipeline and module.is_live:  # Stored models are validated as they are read.
            validate(module)
        analyses: dict[type, Any] = {}
        for number, step in enumerate(pipeline, 1):
            progress.info("pass %d of %d: %s", number, len(pipeline), step)
            report.passes.append(self._run_pass(step, number, module, analyses))
        if self.target and self.target.repeats:
            self._settle(pipeline[len(self.passes) :], module, report, analyses)
        if pipeline and not self.options.verify:
            _verify(module, "a pass broke the graph; --verify shows which")
        report.nodes_after = _count_nodes(module) if pipeline else report.nodes_before
        return report

    def _settle(
        self, own: list[Pass], module: Module, report: Report, analyses: dict[type, Any]
    ) -> None:
        """Run each pass again if another has changed the module since; report only changes."""
        stale: set[Pass] = set()
        for step, entry in zip(own, report.passes[len(self.passes) :], strict=True):
            stale = (set(own) if entry.changed else stale) - {step}
        for step in own * _MOST_ROUNDS:
            if step in stale:
                entry = self._run_pass(step, len(report.passes) + 1, module, analyses)
                stale = (set(own) if entry.changed else stale) - {step}
                if entry.changed:
                    report.passes.append(entry)

    def _run_pass(
        self, step: Pass, number: int, module: Module, analyses: dict[type, Any]
    ) -> PassReport:
        entry, target = PassReport(str(step)), self.target.name if self.target else None
        capacity, trust = self.options.capacity, self.options.trust
        context = Context(
            module, entry, target, capacity, analyses, self.target, self._inputs, trust
        )
        self._dump(module, step, f"{number:02}-{step.name}.before.txt")
        start = time.perf_counter()
        # The target's passes that found nothing to do. Like the analyses, an edit forgets them.
        idle: dict[str, PassReport] = {}
        if step.shares_analyses and number > len(self.passes):
            idle = analyses.setdefault(PassReport, idle)
        try:
            if str(step) in idle:
                entry = copy.deepcopy(idle[str(step)])
            else:
                with paused_gc():
                    step.run(module, context)
                idle[str(step)] = entry
        except RecursionError:
            raise RefusedError(
                f"{step.name}: the model's functions nest too deeply; run 'inline' first"
            ) from None
        if not step.shares_analyses:
            context.invalidate()
        entry.seconds = time.perf_counter() - start
        entry.declined = list(dict.fromkeys(entry.declined))
        self._dump(module, step, f"{number:02}-{step.name}.after.txt")
        if self.options.verify:
            _verify(module, f"{step.name} broke the graph")
        return entry

    def _dump(self, module: Module, step: Pass, filename: str) -> None:
        folder, chosen = self.options.dump_dir, self.options.dump_passes
        if folder and (not chosen or step.name in chosen):
            try:
                Path(folder).mkdir(parents=True, exist_ok=True)
                Path(folder, filename).write_text(format_module(module), encoding="utf-8")
            except OSError as error:
                raise UsageError(f"cannot dump to {str(folder)!r}: {error.strerror}") from None


def _count_nodes(module: Module) -> int:
    return sum(len(function.nodes) for function in module.functions())


def _verify(module: Module, verdict: str) -> None:
    try:
        verify(module)
    except InvalidGraphError as error:
        raise InvalidGraphError(f"{verdict}: {error}") from None
