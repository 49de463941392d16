"""Turning the dataset ops that AutoGraph makes of ``for x in dataset`` into a loop.

reduce(scan(data, step), keep)    ->    it = iterator(data); x = try_next(it)
                                        while x: keep(step(x)); x = try_next(it)
"""

from typing import Any

from controlflow.pipelining.accesses import nodes_within
from controlflow.pipelining.rotation import Rotated
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Function, Loop, Node, Value


def dataset_loop(reduction: Node) -> list[Node]:
    """The ops that run the steps of a ``ReduceDataset``, in their order."""
    steps = [reduction]
    while (source := steps[0].inputs[0].source().node).op in ("ScanDataset", "TakeWhileDataset"):
        steps.insert(0, source)
        if source.op == "ScanDataset":
            break
    return steps


def nodes_of_steps(steps: list[Node]) -> list[Node]:
    return [inner for step in steps for inner in nodes_within(step)]


def as_loop(steps: list[Node]) -> tuple[Rotated, list[Value]]:
    """A function that does what ``steps`` do, and its operands, which fill the first slots."""
    if any(step.op == "TakeWhileDataset" for step in steps):
        raise RefusedError("a step can end it, with `break` or `return`; use `dataset.take`")
    for step in steps[:-1]:
        if list(step.output.users) != steps[-1:] or step.pinned:
            raise RefusedError(f"the dataset {step.name!r} is used elsewhere too")
    operands = [steps[0].inputs[0], *(value for step in steps for value in step.inputs[1:])]
    whole, cond, body = (Function(steps[0].attrs["f"].name) for _ in range(3))
    given = [whole.add_param_like(value) for value in operands]
    state_count, captures = len(steps[0].attrs["Tstate"]), len(steps[0].attrs["Targuments"])
    items = steps[0].attrs["f"].params[state_count:][: -captures or None]
    element: dict[str, Any] = {
        "output_types": [item.dtype for item in items],
        "output_shapes": [item.shape for item in items],
    }

    outside = Builder(whole, "dataset")
    iterator = outside.op("AnonymousIteratorV3", **element)
    outside.controls = [outside.node("MakeIterator", given[0], iterator)]
    first = outside.op("IteratorGetNextAsOptional", iterator, **element)
    slots = [given[0], *(param for step in steps for param in _own_params(step)), iterator, first]
    for slot in slots:
        cond.add_param_like(slot)
        body.add_param_like(slot)
    cond.exit.add_input(Builder(cond).op("OptionalHasValue", cond.params[-1]))

    inside, results = Builder(body), body.params[:1]
    values = inside.node("OptionalGetValue", body.params[-1], **element).outputs
    for step in steps:
        own, count = body.params[len(results) :][: len(step.inputs) - 1], len(step.attrs["Tstate"])
        call = inside.call(step.attrs["f"], [*own[:count], *values, *own[count:]])
        call.name, inside.controls = step.name, [call]
        results, values = [*results, *call.outputs[:count], *own[count:]], call.outputs[count:]
    following = inside.op("IteratorGetNextAsOptional", body.params[-2], **element)
    body.exit.set_inputs([*results, body.params[-2], following])

    loop = outside.loop(cond, body, [*given, iterator, first])
    loop.name = steps[-1].name
    final = loop.outputs[len(given) + 1 - len(steps[-1].inputs) :]
    whole.exit.set_inputs(final[: len(steps[-1].outputs)])
    whole.exit.add_controls([loop])
    return Rotated(whole, Loop(loop)), operands


def _own_params(step: Node) -> list[Value]:
    """Its function takes the state, an element, and what it captured."""
    state_count = len(step.attrs["Tstate"])
    return [*step.attrs["f"].params[:state_count], *step.inputs[1 + state_count :]]
