"""The ``strip-devices`` pass."""

from dataclasses import dataclass

from tfx_passes.ir import Module
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class StripDevices(Pass):
    """Let the runtime place every op, so that the model loads on any machine.

        with device("/job:worker/GPU:1"): y = x @ w    ->    y = x @ w

    This covers all functions, the saver, and the devices saved with variables and tables. Ops that
    must be placed together still are.
    """

    name = "strip-devices"

    def run(self, module: Module, context: Context) -> None:
        module.without_devices = True
        for function in module.functions():
            for node in function.nodes:
                is_restricted = node.op == "VarHandleOp" and node.attrs["allowed_devices"]
                if is_restricted:
                    node.attrs["allowed_devices"] = ()
                if node.device or is_restricted:
                    node.device = ""
                    context.changed("devices removed")
