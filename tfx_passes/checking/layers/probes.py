"""A copy of a model whose signatures also return the tensors inside them."""

from pathlib import Path

from tfx_passes.analysis.effects import Effects
from tfx_passes.checking.consumers import StatefulModel
from tfx_passes.errors import CheckError, cause_of
from tfx_passes.formats.saved_model.model import read_saved_model, write_saved_model
from tfx_passes.ir import Call, Value, regions_in
from tfx_passes.ir.names import Namer
from tfx_passes.ir.regions import has_v1_control_flow
from tfx_passes.manager import PassManager
from tfx_passes.passes.cleanup.inline import inline_function
from tfx_passes.passes.cleanup.keep_signatures import why_not_reducible
from tfx_passes.rewriting.options import Options

_FLATTEN = ("keep-signatures", "functionalize-control-flow", "inline{force=true}")


class Probed:
    """A model with its calls inlined, so that ``module.graph`` has all but loops and branches."""

    def __init__(self, path: Path) -> None:
        self._model = read_saved_model(path)
        self.module = module = self._model.module
        reason = why_not_reducible(module)
        if not reason:
            declined = PassManager(Options(_FLATTEN)).run(module).declined
            if has_v1_control_flow(module.graph):
                reason = f"its TF1 control flow cannot be restructured ({declined[0]})"
        if reason:
            raise CheckError(f"cannot look inside {str(path)!r}: {reason}; leave out --layers")
        self._inline_signatures()
        self._names = Namer(node.name for node in module.graph.nodes)
        self._keys = Namer(key for s in module.signatures.values() for key in s.outputs)

    def _inline_signatures(self) -> None:
        """``inline`` leaves the call that each signature consists of."""
        graph, effects = self.module.graph, Effects(self.module)
        entries = {value.node for value in graph.results}
        for call in regions_in(graph):
            if isinstance(call, Call) and call.node in entries and not call.node.pinned:
                # Two copies of a node that makes a resource would not share it.
                makes_state = any(n.attrs.get("shared_name") == b"" for n in call.callee.nodes)
                if not (makes_state or has_v1_control_flow(call.callee)):
                    inline_function(call.node, call.callee, list(call.operands), effects)

    def expose(self, signature: str, value: Value) -> str:
        """Make ``value`` an output, and return its key."""
        graph, key = self.module.graph, self._keys.claim("probe")
        self.module.signatures[signature].outputs[key] = len(graph.results)
        graph.result_names.append(f"{self._names.claim('probe')}:0")
        graph.exit.add_input(value)
        return key

    def open(self, folder: Path, signatures: list[str]) -> StatefulModel:
        """Write the model to the new ``folder`` and load it."""
        folder.mkdir()
        write_saved_model(self._model, folder)
        try:
            return StatefulModel("tf", folder, signatures)
        except Exception as error:
            raise CheckError(
                f"{str(self._model.path)!r} does not load with its tensors exposed: "
                f"{cause_of(error)}"
            ) from error
