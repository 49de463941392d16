"""The ``expose`` pass."""

from dataclasses import dataclass

from tfx_passes.errors import UsageError
from tfx_passes.ir import Builder, Module, Value
from tfx_passes.passes.cleanup.keep_signatures import chosen_signatures
from tfx_passes.passes.editing import preparation, tensors
from tfx_passes.passes.editing.tensors import Located
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.passes import Pass, called


@dataclass(frozen=True)
class Expose(Pass):
    """Make a tensor inside the model a further output.

        {y: f(x)}  where  f(a) = relu(a, name="hidden") @ w    ->    {y: ..., features: hidden}

    That is `expose{tensor=hidden:0 name=features}`. Every signature that computes the tensor
    gets the output, or only the one in `signature`. The tensor can lie in nested calls, but not
    in a loop or a branch.
    """

    name = "expose"

    tensor: str = ""
    output: str = called("name", default="")
    signature: str = ""

    def __post_init__(self) -> None:
        if not self.tensor:
            raise ValueError("name the tensor, as in expose{tensor=NODE:0 name=OUTPUT}")

    def run(self, module: Module, context: Context) -> None:
        if not preparation.can_edit_interface(module, context):
            return
        signatures = chosen_signatures(module, [self.signature], self.name)
        found = {
            name: located
            for name, signature in signatures.items()
            if (located := tensors.locate(module, signature, self.tensor, self.name))
        }
        if not found:
            raise tensors.unknown_tensor(module, list(signatures.values()), self.tensor, self.name)
        key = self.output or next(iter(found.values())).default_key
        for name in found:
            self._check_is_new(module, name, key)
        if module.has_objects and not all(_objects_follow(module, *item) for item in found.items()):
            preparation.drop_objects(module, context)
        for name in found:
            self._expose(module, name, key)
            context.changed("outputs added")
            context.note(f"signature {name!r} returns {found[name].name!r} as {key!r}")

    def _check_is_new(self, module: Module, name: str, key: str) -> None:
        signature = module.signatures[name]
        if key in signature.outputs or key in signature.composite_outputs:
            raise UsageError(
                f"{self.name}: signature {name!r} has an output {key!r} already; "
                "choose another with name=OUTPUT"
            )
        if (
            module.is_bare_graph
            and self.output
            and tensors.free_node_name(module.graph, key) != key
        ):
            raise UsageError(
                f"{self.name}: {key!r} is taken, or no name for a node; "
                "choose another with name=OUTPUT"
            )

    def _expose(self, module: Module, name: str, key: str) -> None:
        signature, graph = module.signatures[name], module.graph
        module.edit_signature(name)
        if module.has_objects:
            preparation.own_entry_function(module, name)
        located = tensors.locate(module, signature, self.tensor, self.name)
        assert located is not None
        value = _pass_outwards(tensors.own_callees(located, skip=module.has_objects))
        tensor_name = f"{tensors.free_node_name(graph, key)}:0"
        key = tensor_name if module.is_bare_graph else key
        signature.outputs[key] = tensors.add_result(graph, value, tensor_name)


def _objects_follow(module: Module, name: str, located: Located) -> bool:
    call, around = preparation.entry_call(module, module.signatures[name]), located.site.around
    # A saved gradient captures tensors of the very function that was saved.
    is_sealed = any(node.attrs["f"].sealed for node in around)
    return call is not None and around[:1] == (call.node,) and not is_sealed


def _pass_outwards(located: Located) -> Value:
    value = located.value
    for call in reversed(located.site.around):
        function = value.node.function
        function.exit.add_input(Builder(function).identity(value))
        value = call.add_output(*function.results[-1].spec)
    return value
