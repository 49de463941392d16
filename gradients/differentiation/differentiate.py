"""The ``differentiate`` pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from gradients.differentiation import stored
from gradients.differentiation.pieces import Piece, dense_gradients
from gradients.installation import installed
from tfx_passes.errors import RefusedError, UsageError, first_line, suggestion
from tfx_passes.ir import Builder, Module, Signature, Value
from tfx_passes.passes.cleanup.keep_signatures import drop_unserved
from tfx_passes.passes.editing import preparation, tensors
from tfx_passes.passes.resources.state_names import state_names
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass


@dataclass(frozen=True)
class Differentiate(Pass):
    """Give a model the gradient of the sum of an output as a further output.

        {y: f(x)}    ->    {y: f(x), grad_x: d sum(y) / dx}

    That is `differentiate{of=y wrt=x}`. `wrt` lists inputs, with commas; `wrt=variables` gives
    `grad_NAME` for each trainable variable. The gradient goes through loops, branches and lists,
    with this package's gradients and safe selects. The model is reduced as by `keep-signatures`.
    """

    name = "differentiate"
    adds_results = True

    of: str = ""
    wrt: str = ""

    def __post_init__(self) -> None:
        if not (self.of and self.wrt):
            raise ValueError("name an output and an input, as in differentiate{of=y wrt=x}")

    def run(self, module: Module, context: Context) -> None:
        if not preparation.can_edit_interface(module, context):
            return
        for name in stored.signatures_with(module, self.of, self.name):
            signature = module.signatures[name]
            if taken := sorted(self._sources(module, signature).keys() & signature.outputs.keys()):
                context.declined(module.graph.exit, f"{name!r} has an output {taken[0]!r} already")
                continue
            if not context.report.changed:
                stored.make_differentiable(module, context)
            self._extend(module, name, context)
        if context.report.changed:
            drop_unserved(module)

    def _sources(self, module: Module, signature: Signature) -> dict[str, Value]:
        """By the name of its gradient."""
        found = {}
        for key in self.wrt.split(","):
            if key in signature.inputs and signature.inputs[key].dtype.is_floating:
                found[f"grad_{key}"] = signature.inputs[key]
            elif key == "variables" and (
                variables := stored.trainable_variables(module, signature)
            ):
                found |= {f"grad_{n}": v.handle for v, n in state_names(module, variables).items()}
            else:
                floats = [k for k, value in signature.inputs.items() if value.dtype.is_floating]
                what = "trainable variables" if key == "variables" else f"float input {key!r}"
                raise UsageError(f"{self.name}: the model has no {what}. {suggestion(key, floats)}")
        return found

    def _extend(self, module: Module, name: str, context: Context) -> None:
        signature, graph = module.signatures[name], module.graph
        outputs, sources = module.outputs_of(signature), self._sources(module, signature)
        wrt, kept = list(sources.values()), list(outputs.values())
        piece = stored.piece_of(module, signature, wrt, outputs[self.of], kept, context)
        results, gradients = traced(piece, module, self.name, _with_gradients, len(wrt))
        module.edit_signature(name)
        for key, value in zip(outputs, results, strict=True):
            value.shape = outputs[key].shape
            graph.exit.set_input(signature.outputs[key], value)
        for key, value in zip(sources, gradients, strict=True):
            tensor_name = f"{tensors.free_node_name(graph, key)}:0"
            signature.outputs[key] = tensors.add_result(graph, value, tensor_name)
        context.changed("gradients added", len(sources))


def _with_gradients(
    results: list[tf.Tensor], operands: list[tf.Tensor], count: int
) -> list[list[tf.Tensor]]:
    gradients = dense_gradients(results[0], operands[:count])
    return [[tf.identity(y) for y in group] for group in (results[1:], gradients)]


def traced(piece: Piece, module: Module, asker: str, rule: Callable[..., Any], *args: Any) -> Any:
    """``piece.used_by`` in the top-level graph, with this package's gradients."""
    try:
        with installed():
            return piece.used_by(Builder(module.graph, "gradient"), rule, *args)
    except LookupError as error:
        raise RefusedError(
            f"{asker}: {first_line(error)}; cut that op off, or put tf.stop_gradient after it"
        ) from None
