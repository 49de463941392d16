"""Finding passes by name: the built-in ones first, then those of installed plug-ins."""

import dataclasses
import importlib.metadata
import re
import typing
from collections.abc import Iterable
from typing import Any

from controlflow.case_to_if import CaseToIf
from controlflow.optimize.batch_step_inputs import BatchStepInputs
from controlflow.optimize.branches_to_selects import BranchesToSelects
from controlflow.optimize.compile_loops import CompileLoops
from controlflow.optimize.fuse_loops import FuseLoops
from controlflow.optimize.hoist_invariants import HoistInvariants
from controlflow.optimize.merge_slices import MergeSlices
from controlflow.optimize.recurrent.fuse_lstm import FuseLstm
from controlflow.optimize.simplify_branches import SimplifyBranches
from controlflow.optimize.simplify_loops import SimplifyLoops
from controlflow.optimize.unroll_loops import UnrollLoops
from controlflow.optimize.vectorize_maps import VectorizeMaps
from controlflow.pipelining.pipeline_loops import PipelineLoops
from controlflow.tensor_lists.appends import AppendsToLists
from controlflow.tensor_lists.forward_values import ForwardListValues
from controlflow.tensor_lists.lower import LowerTensorLists
from controlflow.tensor_lists.ragged_rows import UnpackRaggedRows
from controlflow.tensor_lists.recent_reads import CarryRecentElements
from controlflow.v1.arrays import ConvertTensorArrays
from controlflow.v1.functionalize import FunctionalizeControlFlow
from controlflow.v1.variables import ConvertReferenceVariables
from gradients.attach import AttachGradients
from gradients.checkpointing.checkpoint_loops import CheckpointLoops
from gradients.checkpointing.recompute_loops import RecomputeLoops
from gradients.differentiation.differentiate import Differentiate
from gradients.differentiation.train_step import AddTrainStep
from gradients.nans.cure_nans import CureNans
from gradients.safe_select.safe_select_gradients import SafeSelectGradients
from tfx_passes.backends.legality.lower_ops import LowerOps
from tfx_passes.backends.onnx.draws import SeparateDraws
from tfx_passes.backends.onnx.file.recurrent import FuseCellsForOnnx
from tfx_passes.backends.onnx.lstm import ExposeLstmToOnnx
from tfx_passes.backends.onnx.prepare import PrepareForOnnx
from tfx_passes.backends.onnx.weights import HoistSharedWeights
from tfx_passes.backends.placement.partition import Partition
from tfx_passes.backends.tensorflow.downgrade import Downgrade
from tfx_passes.backends.tflite.file.recurrent import BlockCellsForLitert
from tfx_passes.backends.tflite.infinities import HideInfinities
from tfx_passes.backends.tflite.pin_transposes import PinTransposes
from tfx_passes.backends.tflite.prepare import PrepareForTflite
from tfx_passes.backends.xla.bound_ranges import BoundRanges
from tfx_passes.backends.xla.growing_carries import PadGrowingCarries
from tfx_passes.backends.xla.prepare import PrepareForXla
from tfx_passes.errors import UsageError, first_line, suggestion
from tfx_passes.int8.quantize_int8 import QuantizeInt8
from tfx_passes.passes.cleanup.cse import CommonSubexpressions
from tfx_passes.passes.cleanup.fold_constants import FoldConstants
from tfx_passes.passes.cleanup.infer_shapes import InferShapes
from tfx_passes.passes.cleanup.inline import Inline
from tfx_passes.passes.cleanup.keep_signatures import KeepSignatures
from tfx_passes.passes.cleanup.merge_functions import MergeFunctions
from tfx_passes.passes.cleanup.prune import Prune
from tfx_passes.passes.cleanup.sink_constants import SinkConstants
from tfx_passes.passes.cleanup.unflatten_products import UnflattenProducts
from tfx_passes.passes.editing.batch.relax_batch import RelaxBatch
from tfx_passes.passes.editing.cut import Cut
from tfx_passes.passes.editing.expose import Expose
from tfx_passes.passes.editing.fold_batch_norms import FoldBatchNorms
from tfx_passes.passes.editing.rename import Rename
from tfx_passes.passes.editing.set_input_shapes import SetInputShapes
from tfx_passes.passes.editing.strip_asserts import StripAsserts
from tfx_passes.passes.editing.strip_devices import StripDevices
from tfx_passes.passes.editing.to_float import DoubleToFloat, HalfToFloat
from tfx_passes.passes.layout.nchw_to_nhwc import NchwToNhwc
from tfx_passes.passes.lowering.hash_integers import HashIntegers
from tfx_passes.passes.lowering.inline_tables import InlineTables
from tfx_passes.passes.lowering.keep_assertions import KeepAssertions
from tfx_passes.passes.quantization.compose import ComposeQuantizedOps
from tfx_passes.passes.quantization.dequantize import Dequantize
from tfx_passes.passes.quantization.quantize_weights import QuantizeWeights
from tfx_passes.passes.resources.chain_effects import ChainEffects
from tfx_passes.passes.resources.decompose.decompose_resource_ops import DecomposeResourceOps
from tfx_passes.passes.resources.freeze import Freeze
from tfx_passes.passes.resources.lift import LiftResources
from tfx_passes.passes.resources.load_time_writes import RunLoadTimeWrites
from tfx_passes.passes.resources.state_to_io import StateToIo
from tfx_passes.passes.tpu.build_programs import BuildTpuPrograms
from tfx_passes.passes.tpu.form_clusters import FormTpuClusters
from tfx_passes.passes.tpu.strip import StripTpu
from tfx_passes.rewriting.passes import Pass, Passes, free_form_pattern, option_name

ENTRY_POINT_GROUP = "tfx_passes.passes"
_BUILT_IN: dict[str, type[Pass]] = {kind.name: kind for kind in (
    AddTrainStep, CureNans, BuildTpuPrograms, ComposeQuantizedOps, Differentiate, Downgrade,
    QuantizeInt8, BlockCellsForLitert, FuseCellsForOnnx, AppendsToLists, CarryRecentElements,
    AttachGradients, BatchStepInputs, BoundRanges, BranchesToSelects, CaseToIf, ChainEffects,
    CheckpointLoops, CommonSubexpressions, CompileLoops, ConvertReferenceVariables,
    ConvertTensorArrays, Cut, DecomposeResourceOps, Dequantize, DoubleToFloat, Expose,
    ExposeLstmToOnnx, FoldBatchNorms, FoldConstants, FormTpuClusters, ForwardListValues, Freeze,
    FunctionalizeControlFlow, FuseLoops, FuseLstm, HalfToFloat, HashIntegers, HideInfinities,
    HoistInvariants, HoistSharedWeights,
    InferShapes, Inline, InlineTables, KeepAssertions, KeepSignatures, LiftResources, LowerOps,
    LowerTensorLists, MergeFunctions, MergeSlices, NchwToNhwc, PadGrowingCarries, Partition,
    PinTransposes, PipelineLoops, PrepareForOnnx, PrepareForTflite, PrepareForXla, Prune,
    QuantizeWeights, RecomputeLoops, RelaxBatch, Rename, RunLoadTimeWrites, SafeSelectGradients,
    SeparateDraws,
    SetInputShapes, SimplifyBranches, SimplifyLoops, SinkConstants, StateToIo, StripAsserts,
    StripDevices, StripTpu, UnflattenProducts, UnpackRaggedRows, UnrollLoops, VectorizeMaps,
)}  # fmt: skip

_SPEC = re.compile(r"\s*([\w.-]+)\s*(?:\{([^{}]*)\})?\s*")
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{}]*\})")
_BOOLEANS = {"true": True, "false": False}


def _plug_ins() -> dict[str, importlib.metadata.EntryPoint]:
    return {entry.name: entry for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)}


def pass_names() -> list[str]:
    return sorted({*_BUILT_IN, *_plug_ins()})


def find_pass(name: str) -> type[Pass]:
    """The class behind ``name``. A plug-in is imported only when it is asked for."""
    if kind := _BUILT_IN.get(name):
        return kind
    entry = _plug_ins().get(name)
    if entry is None:
        raise UsageError(f"unknown pass {name!r}. {suggestion(name, pass_names())}")
    try:
        kind = entry.load()
    except Exception as error:
        raise UsageError(
            f"the plug-in pass {name!r} ({entry.value}) cannot be imported: {first_line(error)}; "
            "repair or uninstall its package"
        ) from error
    if not (isinstance(kind, type) and issubclass(kind, Pass)):
        raise UsageError(
            f"the plug-in pass {name!r} ({entry.value}) is no tfx_passes.Pass subclass"
        )
    if getattr(kind, "name", None) != name:
        raise UsageError(f"the plug-in pass {name!r} ({entry.value}) must set name = {name!r}")
    return kind


def resolve(passes: Passes) -> list[Pass]:
    """Pass objects for a list of passes or specs; a string may hold several, with commas."""
    resolved = []
    is_many = isinstance(passes, Iterable) and not isinstance(passes, str)
    for item in typing.cast(Iterable[Any], passes if is_many else [passes]):
        if isinstance(item, Pass):
            resolved.append(item)
        elif isinstance(item, str):
            resolved += [_parse(spec) for spec in _COMMA_OUTSIDE_BRACES.split(item) if spec.strip()]
        else:
            raise UsageError(f"{item!r} is not a pass; give a name or an instance of a Pass class")
    return resolved


def _parse(spec: str) -> Pass:
    match = _SPEC.fullmatch(spec)
    if match is None:
        raise UsageError(f"cannot read the pass {spec!r}; write name or name{{option=value ...}}")
    name, kind = match[1], find_pass(match[1])
    fields = {option_name(field): field for field in dataclasses.fields(kind)}
    free = next((key for key, field in fields.items() if free_form_pattern(field)), None)
    types = typing.get_type_hints(kind)
    options: dict[str, Any] = {}
    pairs: dict[str, str] = {}
    if free is not None:
        options[fields.pop(free).name] = pairs
    for setting in (match[2] or "").split():
        key, equals, text = setting.partition("=")
        field = fields.get(key.replace("_", "-"))
        if field is None and free is None:
            raise UsageError(f"{name}: unknown option {key!r}. {suggestion(key, fields)}")
        if not equals:
            raise UsageError(f"{name}: option {key!r} needs a value; write {key}=VALUE")
        if key in pairs or (field and field.name in options):
            raise UsageError(f"{name}: option {key!r} is given twice")
        if field is None:
            pairs[key] = text
        else:
            options[field.name] = _convert(text, types[field.name], f"{name}: option {key!r}")
    try:
        return kind(**options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name}: {error}") from None


def _convert(text: str, annotation: Any, what: str) -> Any:
    choices = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        if text not in choices:
            raise UsageError(f"{what} cannot be {text!r}. {suggestion(text, choices)}")
        return text
    kind = next(choice for choice in choices or [annotation] if choice is not type(None))
    try:
        return _BOOLEANS[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "an integer", float: "a number"}.get(kind, kind)
        raise UsageError(f"{what} must be {expected}, not {text!r}") from None
