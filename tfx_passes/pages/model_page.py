"""The page about a SavedModel."""

import dataclasses
from pathlib import Path

from tfx_passes.backends import BACKENDS
from tfx_passes.errors import RefusedError
from tfx_passes.formats.saved_model.model import read_saved_model
from tfx_passes.manager import PassManager
from tfx_passes.pages.markup import page, tag
from tfx_passes.pages.outline import outline_of
from tfx_passes.pages.report_page import report_page
from tfx_passes.pages.sections import model_sections, size_of


def model_page(path: Path, manager: PassManager | None = None) -> str:
    """The model as it is, or with ``manager`` before and after its passes, run in memory."""
    module, title = read_saved_model(path).module, path.resolve().name
    before, refusal = outline_of(module, BACKENDS.values()), {}
    if manager:
        try:
            report = manager.attempt(module)
        except RefusedError as error:
            refusal["The passes refuse it"] = tag("p", str(error), class_="bad")
        else:
            problems = manager.target.explain(module, report) if manager.target else []
            outlines = {"before": before, "after": outline_of(module, BACKENDS.values())}
            return report_page(dataclasses.asdict(report) | outlines, title, problems)
    return page(title, size_of(before), {**refusal, **model_sections({"": before})})
