"""Cases go through a target and its real consumer, several to a model."""

import re
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.search.case import FEEDS
from tfx_passes import RefusedError
from tfx_passes.backends import BACKENDS, FILE_BACKENDS
from tfx_passes.checking.consumers import DEFAULT_SIGNATURE
from tfx_passes.errors import cause_of
from tfx_passes.formats.saved_model.model import read_saved_model, write_saved_model
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options

# The targets, and by their endings the files of `convert`.
ROUTES = BACKENDS | FILE_BACKENDS
# A verdict is one of these words, and after a colon its cause.
OK, REFUSED, WRONG, FAILS = "ok", "refused", "wrong", "fails"
# The consumer raises on a tensor without entries. No pass can know that an input will be such.
FAILS_ON_EMPTY = "fails on empty"
# XLA says, while compiling, that it cannot do this on sizes that depend on the data.
FAILS_ON_PADDED = "fails on padded"
_CAPACITY = 256  # For the sizes that have no bound under XLA.


def is_fault(verdict):
    return verdict.partition(":")[0] in (WRONG, FAILS)


def failure_of(case, backend):
    lengths = (size for results in case.expected for array in results for size in array.shape)
    if backend.needs.fixed_shapes and max(lengths, default=0) > _CAPACITY:
        return f"{REFUSED}: it needs a larger capacity"
    if case.is_padded and backend.needs.fixed_shapes:
        return FAILS_ON_PADDED
    return FAILS_ON_EMPTY if case.has_empty else FAILS


def write_model(folder, cases):
    """Save the cases side by side in one signature."""
    model = saved_model_pb2.SavedModel(saved_model_schema_version=1)
    meta_graph = model.meta_graphs.add()
    meta_graph.meta_info_def.tags.append("serve")
    signature = meta_graph.signature_def[DEFAULT_SIGNATURE]
    with tf.Graph().as_default() as graph:
        for part, case in enumerate(cases):
            tensors = []
            for slot, spec in enumerate(case.specs):
                tensors.append(tf.compat.v1.placeholder(spec.dtype, spec.shape, f"x{part}_{slot}"))
                _describe(tensors[-1], signature.inputs[f"x{part}_{slot}"])
            with tf.name_scope(f"case{part}"):
                results = case.function(*tensors)
            for slot, result in enumerate(results):
                _describe(tf.identity(result), signature.outputs[f"y{part}_{slot}"])
    meta_graph.graph_def.CopyFrom(graph.as_graph_def(add_shapes=True))
    folder.mkdir()
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())


def _describe(tensor, info):
    info.name, info.dtype = tensor.name, tensor.dtype.as_datatype_enum
    info.tensor_shape.CopyFrom(tensor.shape.as_proto())


def try_together(backend, cases, transforms=True, watch=None):
    """A verdict for each case. If the model is refused or fails, those not blamed for it get None.

    ``watch`` gets the transformed module, and may give the verdicts. Without ``transforms``,
    this shows the stock consumer.
    """
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "source")
        write_model(path, cases)
        try:
            if transforms:
                model, path = read_saved_model(path), Path(scratch, "result")
                PassManager(Options(capacity=_CAPACITY), backend).run(model.module)
                if watch and (verdicts := watch(model.module)):
                    return verdicts
                if backend.write:
                    backend.write(model.module, path)
                else:
                    path.mkdir()
                    write_saved_model(model, path)
        except RefusedError as error:
            cause = str(error)
            names = [blocker.node.name for blocker in backend.blockers(model.module)]
            return _blamed(cases, [cause, names], lambda case: f"{REFUSED}: {cause}")
        except Exception as error:  # noqa: BLE001 - Any other is a fault.
            cause = f"the target raises {error!r:.300}"
            return _blamed(cases, "", lambda case: f"{FAILS}: {cause}")
        try:
            (run,) = backend.runtime.open(path, [DEFAULT_SIGNATURE])
            outputs = [run(_named([case.feeds[n] for case in cases])) for n in range(FEEDS)]
        except Exception as error:  # noqa: BLE001 - The consumers raise all kinds.
            cause = cause_of(error)[:300]
            return _blamed(cases, error, lambda c: f"{failure_of(c, backend)}: {cause}")
        verdicts = [_judge(case, part, outputs) for part, case in enumerate(cases)]
        for part, case in enumerate(cases):
            for feed in case.failing_feeds[:1] if backend.needs.can_fail else ():
                if not _raises(run, [feed if other is case else other.feeds[0] for other in cases]):
                    verdicts[part] = f"{WRONG}: it gives a result where TensorFlow raises"
        return verdicts


def _blamed(cases, error, verdict):
    named = {int(part) for part in re.findall(r"\bcase(\d+)/", str(error))}
    return [
        verdict(case) if part in named or len(cases) == 1 else None
        for part, case in enumerate(cases)
    ]


def _named(feeds):
    return {
        f"x{part}_{i}": array for part, feed in enumerate(feeds) for i, array in enumerate(feed)
    }


def _raises(run, feeds):
    try:
        run(_named(feeds))
    except Exception:  # noqa: BLE001
        return True
    return False


def _judge(case, part, outputs):
    for feed, (expected, found) in enumerate(zip(case.expected, outputs, strict=True)):
        for slot, want in enumerate(expected):
            got = found[f"y{part}_{slot}"]
            if problem := case.difference(got, want):
                operands = _operands(case, feed, want, got)
                return f"{WRONG}: result {slot} has {problem}{operands} in feed {feed}"
    return OK


def _operands(case, feed, want, got):
    """For an elementwise op, the inputs behind the first wrong entry."""
    if np.shape(got) != want.shape or not want.size:
        return ""
    try:
        arrays = [np.broadcast_to(array, want.shape) for array in case.feeds[feed]]
    except ValueError:
        return ""
    places = (i for i in np.ndindex(want.shape) if case.difference(got[i], np.asarray(want[i])))
    place = next(places, None) if want.dtype != object else None
    return "" if place is None else f" from {[str(array[place]) for array in arrays]}"


def try_each(attempt, cases):
    """``attempt(cases)`` is like ``try_together``. Repeat it until each case has its verdict."""
    verdicts = attempt(cases) if cases else []
    rest = [case for case, verdict in zip(cases, verdicts, strict=True) if verdict is None]
    size = len(rest) if len(rest) < len(cases) else (len(rest) + 2) // 3
    parts = (rest[start : start + size] for start in range(0, len(rest), size or 1))
    later = (verdict for part in parts for verdict in try_each(attempt, part))
    return [verdict or next(later) for verdict in verdicts]


def crashed(backend, cases):
    return _blamed(cases, "", lambda case: f"{failure_of(case, backend)}: crash")
