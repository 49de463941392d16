"""What a pass is."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from tfx_passes.ir import Function, Module
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.report import PassReport


@dataclass(frozen=True)
class Pass(ABC):
    """A rewrite of a module. Subclasses are frozen dataclasses whose fields are the options.

    The docstring is the pass's manual: a summary line, then the graph before and after.
    """

    name: ClassVar[str]
    # It reports every edit, so if it reports none, the next pass may use the same analyses.
    shares_analyses: ClassVar[bool] = False
    # It changes what a later gradient computes, so under a hook it runs before a tape's.
    precedes_gradients: ClassVar[bool] = False
    # It adds outputs or signatures for which the original has no answer.
    adds_results: ClassVar[bool] = False
    # It runs the model on the user's inputs.
    takes_inputs: ClassVar[bool] = False

    @abstractmethod
    def run(self, module: Module, context: Context) -> None:
        """Edit ``module`` in place. Check first: what is declined must be left untouched."""

    def run_as_step(self, context: Context) -> PassReport:
        """Run as a part of another pass, with a report of its own."""
        report = PassReport(self.name)
        self.run(context.module, dataclasses.replace(context, report=report, analyses={}))
        context.invalidate()
        return report

    def __str__(self) -> str:
        options = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if free_form_pattern(field):
                options += [f"{key}={text}" for key, text in value.items()]
            elif value != field.default:
                options.append(f"{option_name(field)}={_option_text(value)}")
        return f"{self.name}{{{' '.join(options)}}}" if options else self.name


Passes = str | Pass | Iterable[str | Pass]


def called(option: str, default: object) -> Any:
    """A field for an option whose name no field can have, such as ``name``."""
    return dataclasses.field(default=default, metadata={"option": option})


def option_name(field: dataclasses.Field[Any]) -> str:
    return field.metadata.get("option", field.name.replace("_", "-"))


def free_form(pattern: str) -> Any:
    """A field that gathers the options whose names the user chooses, as in ``rename{old=new}``.

    Its value maps each name to its text; ``pattern`` shows the form in manuals and messages.
    """
    return dataclasses.field(default_factory=dict, hash=False, metadata={"free_form": pattern})


def free_form_pattern(field: dataclasses.Field[Any]) -> str | None:
    return field.metadata.get("free_form")


def _option_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class FunctionPass(Pass):
    """A pass that looks at one function at a time, callees first."""

    def run(self, module: Module, context: Context) -> None:
        for function in structured_functions(module, context):
            self.run_on(function, context)

    @abstractmethod
    def run_on(self, function: Function, context: Context) -> None:
        """Edit the body of ``function``. It may have other callers, so its interface stays."""


def structured_functions(module: Module, context: Context) -> list[Function]:
    """The functions that are safe to edit, callees first; the others are declined."""
    functions = []
    for function in module.editable_functions():
        if has_v1_control_flow(function):
            reason = "it has TF1 control flow; run 'functionalize-control-flow' first"
            context.declined(function.exit, reason)
        else:
            functions.append(function)
    return functions
