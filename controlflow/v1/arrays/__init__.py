"""The ``convert-tensor-arrays`` pass."""

from dataclasses import dataclass

from controlflow.v1.arrays.handles import Handles, SharedRegionError, is_array_op
from controlflow.v1.arrays.threading import Threading
from controlflow.v1.frames import UnconvertibleError
from tfx_passes.analysis.call_graph import CallGraph
from tfx_passes.ir import Module
from tfx_passes.passes.cleanup.prune import remove_unfetched
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class ConvertTensorArrays(Pass):
    """Turn TF1's TensorArray and Stack resources into tensor lists.

        h = TensorArrayV3(n); While(h): Write(h, i, x)    ->    l = Reserve(n); While(l): SetItem
        s = StackV2(); Push(s, x); Pop(s)    ->    EmptyTensorList, PushBack, PopBack

    Each list passes through the loops, branches and calls that use it, in the order in which
    the ops ran. Gradient arrays add up what is written to them, as before. Misuse that TF1
    reports, such as writing an element twice, is no longer an error. Either every array of
    a model is converted or none is. Run `functionalize-control-flow` before and `prune` after.
    """

    name = "convert-tensor-arrays"

    def run(self, module: Module, context: Context) -> None:
        if not any(is_array_op(node.op) for f in module.editable_functions() for node in f.nodes):
            return
        try:
            threading = Threading(module, _follow_handles(module, context))
        except UnconvertibleError as error:
            context.declined(error.node, error.reason)
            return
        if threading.handles.unfetched:  # They were not followed, so they cannot stay.
            context.changed("nodes removed", remove_unfetched(module))
        threading.rewrite()
        for family in threading.handles.families:
            what = "stacks converted" if family.is_stack else "arrays converted"
            context.changed(what, len(family.creations))


def _follow_handles(module: Module, context: Context) -> Handles:
    try:
        return Handles(module)
    except SharedRegionError:  # Each caller may hand it another array.
        count = len(module.functions())
        CallGraph(module).unshare_all()
        context.changed("functions copied", len(module.functions()) - count)
        return Handles(module)
