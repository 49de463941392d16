"""The ``partition`` pass."""

import contextlib
import re
from dataclasses import dataclass
from typing import Literal

import tensorflow as tf

from tfx_passes.analysis.effects import Effects
from tfx_passes.backends.placement import support
from tfx_passes.backends.placement.gradient_flow import GradientFlow
from tfx_passes.backends.placement.grouping import count_crossings, form_groups, is_copied
from tfx_passes.backends.placement.outlining import outline
from tfx_passes.backends.placement.plan import Place, Plan, is_closed
from tfx_passes.backends.placement.support import Support
from tfx_passes.errors import UsageError, suggestion
from tfx_passes.ir import Function, Module, Node, region_of
from tfx_passes.ir.module import callees_first
from tfx_passes.ir.op_defs import op_def
from tfx_passes.ops import traits
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, structured_functions

_DEVICE = re.compile(r"(/job:\w+)?(/replica:\d+)?(/task:\d+)?/device:[A-Z]\w*:(\d+|\*)")


@dataclass(frozen=True)
class Partition(Pass):
    """Put the ops that a device supports on it, in one function for each connected group.

        a = tanh(x @ w); s = as_string(a)    ->    a = group(x, w) on GPU; s = as_string(a) on CPU

    `supports` says what `device` takes: what TensorFlow has `kernels` for on its type, or what
    `xla`, `tflite` or `onnx` accepts. `ops=MatMul,Tanh` lists the ops instead, and `without` takes
    ops away. The rest goes on `host`, as do groups of fewer than `min-ops` ops. A loop, branch or
    call that is supported as a whole joins a group; others are partitioned inside. Ops on
    variables and tables get no device, so that they run where those are.
    """

    name = "partition"

    device: str = "/device:GPU:0"
    host: str = "/device:CPU:0"
    supports: Literal["kernels", "xla", "tflite", "onnx"] = "kernels"
    ops: str = ""
    without: str = ""
    min_ops: int = 1

    def __post_init__(self) -> None:
        if _full_name(self.device) == _full_name(self.host):
            raise ValueError(f"the device and the host are both {self.host!r}")
        if self.ops and self.supports != "kernels":
            raise ValueError("give either ops or supports; 'without' takes ops away from either")
        if self.min_ops < 1:
            raise ValueError(f"min-ops must be at least 1, not {self.min_ops}")
        for op in (*_names(self.ops), *_names(self.without)):
            if op_def(op) is None:
                raise ValueError(f"there is no op {op!r}. {suggestion(op, dir(tf.raw_ops))}")

    def run(self, module: Module, context: Context) -> None:
        editable = structured_functions(module, context)
        run = _Partitioner(self, module, context)
        pending = {module.graph: None} if module.graph in editable else {}
        pending |= module.exported
        for function in reversed(editable):
            if function in pending and is_closed(function):
                reason = "it is compiled, fused or differentiated as one piece"
                context.declined(function.exit, reason)
            elif function in pending:
                pending |= dict.fromkeys(run.partition(function))
        run.place_whole_callees()
        if not context.report.changed:
            context.note("no op was placed; if the ops name devices, run 'strip-devices' first")
        elif run.kept:
            context.note(f"{run.kept} nodes keep the device that they name; see 'strip-devices'")

    def support(self) -> Support:
        device_type = tf.DeviceSpec.from_string(_full_name(self.device)).device_type
        if self.ops:
            takes = support.by_list(_names(self.ops))
        elif self.supports != "kernels":
            takes = support.by_target(self.supports)
        elif support.has_kernels(device_type):
            takes = support.by_kernels(device_type)
        else:
            raise UsageError(
                f"partition: this build of TensorFlow has no kernels for {device_type!r}; say what "
                "the device takes, as in partition{supports=xla} or partition{ops=MatMul,Relu}"
            )
        excluded = _names(self.without)
        return lambda node: node.op not in excluded and takes(node)


def _names(text: str) -> frozenset[str]:
    return frozenset(filter(None, text.split(",")))


def _full_name(device: str) -> str:
    with contextlib.suppress(ValueError):
        if _DEVICE.fullmatch(name := tf.DeviceSpec.from_string(device).to_string()):
            return name
    raise ValueError(f"{device!r} names no device; write one such as /device:GPU:0")


class _Partitioner:
    """Partitions one function after another, callers first."""

    def __init__(self, options: Partition, module: Module, context: Context) -> None:
        self._device, self._host = _full_name(options.device), _full_name(options.host)
        self._min_ops, self._context = options.min_ops, context
        self._plan = Plan(module, options.support())
        self._effects, self._flow = Effects(module), GradientFlow(module)
        self._whole_callees: list[Function] = []
        self.kept = 0  # Ops that named a device before.

    def partition(self, function: Function) -> list[Function]:
        """Return the callees that need partitioning themselves."""
        lanes = self._plan.lanes(function)
        nodes = [node for node in function.sorted_nodes() if node in lanes]
        self.kept += sum(bool(node.device) for node in nodes)
        groups = self._groups(nodes, lanes)
        self._context.changed("groups outlined", len(groups))
        self._context.changed("crossings", count_crossings(groups))
        for number, group in enumerate(groups, 1):
            self._whole_callees += [callee for node in group for callee in node.callees()]
            self._place(group, self._device)
            outline(group, f"group_{number}", self._device, self._effects, self._flow)
        rest = [node for node in nodes if node in function.nodes and not node.device]
        self._place_singly([n for n in rest if self._plan.places[n] is not Place.AS_IT_IS])
        return [callee for node in rest if region_of(node) for callee in node.callees()]

    def _groups(self, nodes: list[Node], lanes: dict[Node, int]) -> list[list[Node]]:
        plan, groups = self._plan, []
        kinds = {
            node: lanes[node]
            for node in nodes
            if plan.places[node] is Place.DEVICE and not is_copied(node)
            if plan.can_be_outlined(node) and not self._flow.is_bypassed(node)
        }
        for group in form_groups(nodes, kinds):
            if plan.count_ops(group) >= self._min_ops:
                groups.append(group)
            else:
                plan.places.update(dict.fromkeys(group, Place.HOST))
        return groups

    def _place_singly(self, nodes: list[Node]) -> None:
        """A copy goes where its operand is, and a constant where all of its users are."""
        for node in nodes:
            if node.op not in traits.PLUMBING:
                is_taken = self._plan.places[node] is Place.DEVICE
                self._place([node], self._device if is_taken else self._host)
            elif node.inputs and self._may_follow(node, device := node.inputs[0].node.device):
                self._place([node], device)
        for node in (node for node in nodes if node.op == "Const"):
            devices = {user.device for user in node.output.users}
            if len(devices) == 1 and self._may_follow(node, device := devices.pop()):
                self._place([node], device)

    def _may_follow(self, node: Node, device: str) -> bool:
        return device == self._host or (device == self._device and self._plan.support(node))

    def place_whole_callees(self) -> None:
        """Those of the loops, branches and calls in groups."""
        for function in callees_first(self._whole_callees):
            if not is_closed(function):
                self._place([node for node in function.nodes if not node.device], self._device)

    def _place(self, nodes: list[Node], device: str) -> None:
        for node in nodes:
            node.device = device
        self._context.changed(f"nodes on {device}", len(nodes))
