"""The ``keep-signatures`` pass."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from tfx_passes.errors import UsageError, suggestion
from tfx_passes.ir import Builder, Function, Module, Node, Signature, ancestors
from tfx_passes.ir.names import Namer
from tfx_passes.ops.traits import GRADIENT_MARK
from tfx_passes.passes.cleanup.loading import forward_asset_paths, name_anonymous_tables
from tfx_passes.passes.cleanup.prune import remove_unfetched
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass

# The output that a signature gets if it has none: loaders run only what an output waits for.
DONE = "done"


@dataclass(frozen=True)
class KeepSignatures(Pass):
    """Reduce a SavedModel to its signatures, and the variables, tables and assets that they use.

        model.serve(x), model.train(x), model.signatures    ->    model.signatures

    The Python objects, other functions and training ops go, so this changes what the model
    offers. It runs only when named, or as part of `freeze` and the targets without variables.
    `keep-signatures{only=serve,embed}` drops the other signatures too. With `main`, it keeps
    just one: by default `serving_default`, or the only one.
    """

    name = "keep-signatures"

    only: str = ""
    main: bool = False

    def run(self, module: Module, context: Context) -> None:
        kept = chosen_signatures(module, self.only.split(","), self.name)
        if self.main and len(kept) > 1:
            if "serving_default" not in kept:
                raise UsageError(
                    f"the model has the signatures {list(kept)}; pick one with --signature"
                )
            kept = {"serving_default": kept["serving_default"]}
        if reason := why_not_reducible(dataclasses.replace(module, signatures=kept)):
            context.declined(module.graph.exit, reason)
            return
        dropped = [name for name in module.signatures if name not in kept]
        module.signatures = kept
        if dropped and module.signatures_only:
            drop_unserved(module)
        for function in module.functions() if context.needs.takes_graph_as_is else ():
            if function.attrs.pop("_implements", None):  # No converter is going to fuse it.
                function.sealed &= not module.signatures_only
        reduce_to_signatures(module, context)
        context.changed("signatures dropped", len(dropped))


def chosen_signatures(module: Module, names: Iterable[str], asker: str) -> dict[str, Signature]:
    """The signatures that a user named, or all of them if none was named."""
    wanted = set(filter(None, names))
    for name in sorted(wanted - module.signatures.keys()):
        hint = suggestion(name, module.signatures)
        raise UsageError(f"{asker}: the model has no signature {name!r}. {hint}")
    return {name: s for name, s in module.signatures.items() if name in wanted or not wanted}


def serving_nodes(module: Module) -> set[Node]:
    """The top-level nodes that run when the model is loaded or a signature is called."""
    roots = list(module.setup)
    for signature in module.signatures.values():
        roots += [value.node for value in signature.inputs.values()]
        roots += fetched_nodes(module, signature)
    return ancestors(roots)


def fetched_nodes(module: Module, signature: Signature) -> list[Node]:
    """Calling the signature runs these, and what they wait for."""
    outputs = [value.node for value in module.outputs_of(signature).values()]
    return outputs or ([signature.call] if signature.call else [])


def running_nodes(module: Module) -> set[Node]:
    """Like ``serving_nodes``, but for a traced function too."""
    return set(module.graph.nodes) if module.is_live else serving_nodes(module)


def why_not_reducible(module: Module) -> str | None:
    if not module.signatures:
        return "the model has no signature; save it with tf.saved_model.save(..., signatures=...)"
    serving = serving_nodes(module)
    for handle in module.foreign_state:
        if handle.node in serving:
            return f"only the model's own saver can restore {handle.node.name!r}"
    return None


def reduce_to_signatures(module: Module, context: Context) -> None:
    if module.signatures_only or module.is_live:
        return
    _add_missing_outputs(module, context)
    drop_unserved(module)
    context.changed("models reduced to signatures")
    context.note("only the signatures remain; call them as model.signatures[NAME]")


def drop_unserved(module: Module) -> None:
    """Remove all that the signatures, as they are now, do not use."""
    graph, serving = module.graph, serving_nodes(module)
    inputs = {v.node for signature in module.signatures.values() for v in signature.inputs.values()}
    for node in graph.nodes:
        node.pinned = node in inputs or node in module.setup
    _keep_signature_results(module)
    module.variables = [v for v in module.variables if v.handle.node in serving]
    module.tables = [table for table in module.tables if table.handle.node in serving]
    module.foreign_state = []
    module.initial_state = {
        key: value
        for key, value in module.initial_state.items()
        if any(key in signature.inputs for signature in module.signatures.values())
    }
    module.has_objects, module.signatures_only = False, True
    remove_unfetched(module)
    _release_functions(module)
    name_anonymous_tables(module)
    forward_asset_paths(module)


def _add_missing_outputs(module: Module, context: Context) -> None:
    graph = module.graph
    namer = Namer(node.name for node in graph.nodes)
    for name, signature in module.signatures.items():
        if not signature.outputs and (calls := fetched_nodes(module, signature)):
            done = Builder(graph, controls=calls).identity(Builder(graph).constant(True))
            done.node.name = namer.claim(DONE)
            signature.outputs[DONE] = len(graph.results)
            graph.result_names.append(done.name)
            graph.exit.add_input(done)
            context.note(f"signature {name!r} returns {DONE!r}, if nothing else, so that it runs")


def _keep_signature_results(module: Module) -> None:
    graph = module.graph
    kept = sorted({slot for s in module.signatures.values() for slot in s.outputs.values()})
    position = {slot: index for index, slot in enumerate(kept)}
    for signature in module.signatures.values():
        signature.outputs = {name: position[slot] for name, slot in signature.outputs.items()}
    graph.result_names = [graph.result_names[slot] for slot in kept]
    graph.exit.set_inputs([graph.results[slot] for slot in kept])


def stays_sealed(module: Module, function: Function) -> bool:
    """Whether ``function`` is sealed even after the model is reduced to its signatures."""
    if module.is_live:
        return function.sealed
    return "_implements" in function.attrs or function in module.function_gradients


def _release_functions(module: Module) -> None:
    """Without the objects, only gradients that capture nothing still hold on to functions."""
    module.exported = {}
    functions = module.functions()
    used = {
        node.attrs[GRADIENT_MARK]
        for function in functions
        for node in function.nodes
        if node.has_custom_gradient
    }
    # The nodes keep their marks, so that a dropped gradient raises instead of turning into
    # the op's default one.
    module.gradients = {
        op_type: function
        for op_type, function in module.gradients.items()
        if op_type in used and function not in module.capturing_gradients
    }
    module.function_gradients = {
        f: g for f, g in module.function_gradients.items() if f in functions
    }
    module.exported = dict.fromkeys(
        [
            *module.gradients.values(),
            *(f for pair in module.function_gradients.items() for f in pair),
        ]
    )
    for function in functions:
        if function is not module.graph:
            function.attrs.pop("api_implements", None)  # Its alternatives are gone.
            function.sealed = stays_sealed(module, function)
            for node in (*function.nodes, *(param.node for param in function.params)):
                node.pinned = False
