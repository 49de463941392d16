"""Finding where a converted file goes wrong: the step, and the first tensor that differs."""

import bisect
import logging
import shutil
import tempfile
from pathlib import Path

import numpy as np

from tfx_passes.checking.comparison import OutputResult, compare
from tfx_passes.checking.consumers import open_file
from tfx_passes.checking.difference import difference
from tfx_passes.checking.edits import Edits
from tfx_passes.checking.layers import compare_layers
from tfx_passes.checking.layers.matching import Tensors, is_worth_comparing, short_name
from tfx_passes.checking.layers.probes import Probed
from tfx_passes.checking.reference import Reference
from tfx_passes.errors import CheckError, Error
from tfx_passes.formats.disk.outputs import state_file
from tfx_passes.formats.saved_model.model import (
    read_saved_model,
    write_saved_model,
)
from tfx_passes.formats.saved_model.state import write_initial_state
from tfx_passes.ir import region_of
from tfx_passes.manager import PassManager

progress = logging.getLogger("tfx_passes")


def blame(
    reference: Reference, manager: PassManager, wrong: OutputResult, tolerance: float | None
) -> str:
    """A sentence on the cause. It bisects the pipeline, comparing in TensorFlow."""
    steps = manager.pipeline(is_live=False)
    with tempfile.TemporaryDirectory() as scratch:
        search = _Search(reference, manager, wrong, tolerance, Path(scratch))
        if search.is_wrong_after(len(steps)):
            count = bisect.bisect(range(len(steps)), False, 1, key=search.is_wrong_after)
            culprit, tensor = f"the pass {str(steps[count - 1])!r}", search.parting_after(count)
        else:
            assert manager.target is not None
            runtime = manager.target.runtime.title
            culprit = f"the last step, from TensorFlow's ops to those of {runtime},"
            tensor = search.parting_in_file(len(steps))
    if tensor is None:
        return f"{culprit} causes this"
    name, op = tensor
    layer = f" in the layer {layer!r}" if (layer := name.rpartition("/")[0]) else ""
    return f"{culprit} causes this, and the first tensor to differ is {name!r} ({op}){layer}"


class _Search:
    def __init__(
        self,
        reference: Reference,
        manager: PassManager,
        wrong: OutputResult,
        tolerance: float | None,
        scratch: Path,
    ) -> None:
        self._reference, self._manager, self._wrong = reference, manager, wrong
        self._tolerance, self._scratch = tolerance, scratch
        calls = reference.calls[: (wrong.wrong_call or 0) + 1]
        self._feeds = [call.feed for call in calls if call.signature == wrong.signature]

    def _after(self, count: int) -> tuple[Path, Edits]:
        """The SavedModel that the first passes give. It replaces the one before."""
        folder, model = self._scratch / "model", read_saved_model(self._reference.path)
        names = list(model.module.signatures)
        self._manager.only_first(count).attempt(model.module)
        edits = Edits.of(model.module, names)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write_saved_model(model, folder)
        return folder, edits

    def is_wrong_after(self, count: int) -> bool:
        progress.info("looking for the cause: after pass %d", count)
        folder, edits = self._after(count)
        try:
            outputs = compare(self._reference, folder, "tf", self._tolerance, edits).outputs
        except CheckError:
            return True
        return any(o.problem for o in outputs if o.title == self._wrong.title)

    def parting_after(self, count: int) -> tuple[str, str] | None:
        folder, _ = self._after(count)
        try:
            layers = compare_layers(self._reference.path, folder, self._feeds, self._tolerance)
        except Error:  # Such as for inputs that were renamed.
            return None
        parting = layers.signatures[self._wrong.signature].parting
        return (parting.name, parting.op) if parting else None

    def parting_in_file(self, count: int) -> tuple[str, str] | None:
        """The same graph in TensorFlow and as a file, with all its tensors as outputs."""
        (folder, edits), backend = self._after(count), self._manager.target
        assert backend and backend.write and backend.legality
        probed, name = Probed(folder), edits.present_name(self._wrong.signature)
        module, file = probed.module, self._scratch / "file"
        values = [
            value
            for value in filter(is_worth_comparing, Tensors(module, name).order)
            if value.node.op in backend.legality.shown or region_of(value.node)
        ]
        keys = {probed.expose(name, value): value for value in values}
        backend.write(module, file)
        write_initial_state(module, state_file(file))
        ours = open_file(backend.runtime, file, {name: module.signatures[name].inputs})
        theirs = probed.open(self._scratch / "probed", [name])
        for feed in self._feeds:
            feed = (
                edited.feed(feed)
                if (edited := edits.counterparts.get(self._wrong.signature))
                else feed
            )
            want, got = theirs(feed, name), ours(feed, name)
            for key, value in keys.items():
                if difference([want[key]], [np.asarray(got[key])], self._tolerance).problem:
                    return short_name(value), value.node.op
        return None
