"""The Python objects of a TF2 SavedModel: what they hold on to, and how they follow edits."""

from typing import Any

from tfx_passes.errors import UsageError
from tfx_passes.formats.graph_def.model import NamedGraph
from tfx_passes.ir import Call, Module, Signature, Value, regions_in
from tfx_passes.ir.names import Namer


def _signature_references(objects: Any) -> list[Any]:
    maps = [c for root in objects.nodes[:1] for c in root.children if c.local_name == "signatures"]
    return [child for entry in maps for child in objects.nodes[entry.node_id].children]


def attach_objects(named: NamedGraph, objects: Any) -> None:
    module, library = named.module, named.library
    module.has_objects = True
    for name in sorted(objects.concrete_functions):
        if name not in library:
            raise UsageError(f"its function {name!r} is missing; export it again")
        module.exported[library[name]] = None
        if (
            objects.concrete_functions[name].bound_inputs
            and library[name] in module.gradients.values()
        ):
            module.capturing_gradients.add(library[name])
    for capture in (o.captured_tensor for o in objects.nodes if o.HasField("captured_tensor")):
        if function := library.get(capture.concrete_function):
            function.sealed = True
            module.exported[function] = None
            for node in (*function.nodes, *(param.node for param in function.params)):
                node.pinned |= node.name == capture.name.partition(":")[0]
    _attach_gradient_wiring(named, objects)
    _attach_calls_without_outputs(named, objects)


def _attach_gradient_wiring(named: NamedGraph, objects: Any) -> None:
    for gradient in named.module.gradients.values():
        if gradient.name not in objects.concrete_functions:
            continue
        entry, captures = objects.concrete_functions[gradient.name], []
        for number in entry.bound_inputs:
            capture = objects.nodes[number].captured_tensor
            owner = named.library.get(capture.concrete_function)
            nodes = [*owner.nodes, *(param.node for param in owner.params)] if owner else []
            captures += [
                v for n in nodes for v in n.outputs if f"{n.name}:{v.index}" == capture.name
            ]
        results = entry.output_signature
        kinds = [
            v.WhichOneof("kind") for v in (*results.list_value.values, *results.tuple_value.values)
        ]
        slots = [slot for slot, kind in enumerate(kinds) if kind == "tensor_spec_value"]
        if len(captures) == len(entry.bound_inputs) and len(slots) == len(gradient.results):
            named.module.gradient_wiring[gradient] = captures, slots


def _attach_calls_without_outputs(named: NamedGraph, objects: Any) -> None:
    """Only the objects say which call belongs to a signature that names no output."""
    for child in _signature_references(objects):
        signature = named.module.signatures.get(child.local_name)
        if signature is None or signature.outputs:
            continue
        name = objects.nodes[child.node_id].bare_concrete_function.concrete_function_name
        for call in regions_in(named.module.graph):
            is_fed = all(value in call.operands for value in signature.inputs.values())
            if is_fed and call.functions == [named.library.get(name)]:
                signature.call = call.node


def update_objects(module: Module, objects: Any) -> None:
    """Make ``tf.saved_model.load`` see the signatures and devices that other loaders see."""
    references = {child.local_name: child for child in _signature_references(objects)}
    replaced = set()
    for name, signature in module.signatures.items():
        if signature.origin and (reference := references.get(signature.origin.name)):
            reference.local_name = name
            if signature.origin.has_own_function:
                replaced.add(_describe_signature(module, signature, objects, reference))
    for node in objects.nodes if replaced else ():
        replaced.discard(node.bare_concrete_function.concrete_function_name)
        replaced.difference_update(node.function.concrete_functions)
    for name in replaced:
        del objects.concrete_functions[name]
    module.exported = {f: None for f in module.exported if f.name not in replaced}
    for node in objects.nodes if module.without_devices else ():
        for kind in {"variable", "resource"} & {node.WhichOneof("kind")}:
            getattr(node, kind).ClearField("device")


def _describe_signature(module: Module, signature: Signature, objects: Any, reference: Any) -> str:
    """Describe the signature's own function; return the name of the one that it replaces."""
    holders = (c for node in objects.nodes for c in (*node.children, *node.dependencies))
    if sum(holder.node_id == reference.node_id for holder in holders) > 1:
        objects.nodes.add().CopyFrom(objects.nodes[reference.node_id])
        reference.node_id = len(objects.nodes) - 1
    bare = objects.nodes[reference.node_id].bare_concrete_function
    outputs = {key: value.source() for key, value in sorted(module.outputs_of(signature).items())}
    call = Call(next(iter(outputs.values())).node)
    function, old_name = call.callee, bare.concrete_function_name
    taken = [*objects.concrete_functions, *(f.name for f in module.exported)]
    function.name = bare.concrete_function_name = Namer(taken).claim(old_name)
    entry = objects.concrete_functions[function.name]
    entry.CopyFrom(objects.concrete_functions[old_name])

    # The loader pairs keys, sorted, with the function's results and parameters.
    function.exit.set_inputs([function.results[value.index] for value in outputs.values()])
    function.result_names = []
    call.node.set_outputs(list(outputs.values()))
    _write_specs(entry.output_signature, outputs)
    assert signature.origin is not None
    if any(key != was for key, was in signature.origin.inputs.items()):
        inputs = dict(sorted(signature.inputs.items()))
        _sort_parameters(call, inputs)
        _write_specs(entry.canonicalized_input_signature.tuple_value.values[1], inputs)
        _write_keywords(bare, list(inputs))
    return old_name


def _sort_parameters(call: Call, inputs: dict[str, Value]) -> None:
    function, operands = call.callee, call.operands
    params = dict(zip(operands, function.params, strict=True))
    for key, value in inputs.items():
        params[value].node.name = key
        params[value].node.attrs["_user_specified_name"] = key.encode()
    function.params[: len(inputs)] = [params[value] for value in inputs.values()]
    call.node.set_inputs([*inputs.values(), *operands[len(inputs) :]])


def _write_specs(structure: Any, values: dict[str, Value]) -> None:
    structure.Clear()
    for key, value in values.items():
        spec = structure.dict_value.fields[key].tensor_spec_value
        spec.name, spec.dtype = key, value.dtype.as_datatype_enum
        spec.shape.CopyFrom(value.shape.as_proto())


def _write_keywords(bare: Any, keys: list[str]) -> None:
    bare.argument_keywords[:] = keys
    for field in bare.function_spec.fullargspec.named_tuple_value.values:
        if field.key == "kwonlyargs" and field.value.list_value.values:
            del field.value.list_value.values[:]
            for key in keys:
                field.value.list_value.values.add(string_value=key)
