"""Asking an iterator for a step's data before the step begins.

    while cond: step(next(it))    ->    x = try_next(it) if cond
                                        while x: step(x); x = try_next(it) if cond
                                        if cond: next(it)

When the data runs out, the loop then ends in the ordinary way, which finishes the steps in flight.
The last line raises the error that the original raised.
"""

import functools

import tensorflow as tf

from controlflow.pipelining.accesses import nodes_within
from controlflow.pipelining.rotation import Rotated
from tfx_passes.analysis.effects import Effects, resource_root
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Builder, Call, Cloner, Function, Loop, Node, Value, ancestors, regions_in
from tfx_passes.ir.clone import deep_clone
from tfx_passes.ir.kernels import AttrKey, public_attrs
from tfx_passes.ops.state import ITERATOR_READS
from tfx_passes.passes.cleanup.inline import why_not_inlined
from tfx_passes.passes.tpu import marks
from tfx_passes.rules import splice

Fetch = tuple[int, AttrKey]  # The iterator's slot, and the types and shapes of its elements.


def may_run_out(node: Node) -> bool:
    return any(inner.op in ITERATOR_READS for inner in (node, *nodes_within(node)))


def fetch_ahead(loop: Loop) -> Rotated:
    """Raises ``RefusedError`` unless each step starts by taking its data."""
    body, count = deep_clone(loop.body), len(loop.operands)
    _open_calls(body)
    nexts = [node for node in body.sorted_nodes() if may_run_out(node)]
    _check(nexts, loop, body)
    fetches = [
        (body.params.index(resource_root(n.inputs[0])), public_attrs(n.attrs)) for n in nexts
    ]

    def fetch(function: Function, state: list[Value]) -> list[Value]:
        """Whether the condition holds, whether all data is there, and the data."""
        cloner = Cloner(function, dict(zip(loop.cond.params, state, strict=True)), "cond/")
        cloner.clone(loop.cond.nodes)
        handles = [function.params[slot] for slot, _ in fetches]
        goes_on = cloner.value(loop.cond.results[0])
        results = splice(Builder(function, "fetch"), _try_next, goes_on, handles, fetches)
        function.exit.add_controls(value.node for value in results)
        return results

    whole = Function(body.name)
    given = [whole.add_param_like(param) for param in body.params]
    first = fetch(whole, given)
    cond = Function(loop.cond.name)
    for value in (*given, *first):
        cond.add_param_like(value)
    cond.exit.add_input(cond.params[count + 1])
    _, _, *optionals = (body.add_param_like(value) for value in first)
    for node, optional in zip(nexts, optionals, strict=True):
        node.become("OptionalGetValue", [optional], node.attrs)
    body.exit.set_inputs([*body.results, *fetch(body, list(body.results))])

    inner = Builder(whole).loop(cond, body, [*given, *first])
    inner.attrs.update(
        {
            key: loop.node.attrs[key]
            for key in inner.attrs.keys() & loop.node.attrs.keys() - {"cond", "body"}
        }
    )
    handles = [given[slot] for slot, _ in fetches]
    goes_on, _, *optionals = inner.outputs[count:]
    raised = splice(
        Builder(whole, "out_of_data", controls=[inner]),
        _raise,
        goes_on,
        optionals,
        handles,
        fetches,
    )
    done = Builder(whole, controls=[value.node for value in raised])
    whole.exit.set_inputs(
        given[slot] if loop.is_invariant(slot) else done.identity(inner.outputs[slot])
        for slot in range(count)
    )
    whole.exit.add_controls(done.controls)
    return Rotated(whole, Loop(inner))


def _open_calls(body: Function) -> None:
    while calls := [
        call
        for call in regions_in(body)
        if isinstance(call, Call) and may_run_out(call.node) and not why_not_inlined(call)
    ]:
        for call in calls:
            marks.inline_member(call.node, call.callee, Effects())


def _check(nexts: list[Node], loop: Loop, body: Function) -> None:
    effects = Effects()
    is_plain = bool(nexts) and effects.of_function(loop.cond).is_pure
    for node in nexts:
        handle = resource_root(node.inputs[0]) if node.op in ITERATOR_READS else None
        is_plain &= handle in body.params and loop.is_invariant(body.params.index(handle))
        is_plain &= not any(effects.of(n).must_run for n in ancestors(node.predecessors()))
    if not is_plain:
        raise RefusedError(
            "if its iterator ran out of data, the steps in flight would be lost; call next() once, "
            "at the start of the step, or write `for x in iterator`"
        )


def _try_next(
    goes_on: tf.Tensor, handles: list[tf.Tensor], fetches: list[Fetch]
) -> list[tf.Tensor]:
    def take() -> list[tf.Tensor]:
        return [
            tf.raw_ops.IteratorGetNextAsOptional(iterator=handle, **dict(attrs))
            for handle, (_, attrs) in zip(handles, fetches, strict=True)
        ]

    optionals = tf.nest.flatten(
        tf.cond(goes_on, take, lambda: [tf.raw_ops.OptionalNone() for _ in handles])
    )
    found = (tf.raw_ops.OptionalHasValue(optional=optional) for optional in optionals)
    return [tf.identity(goes_on), functools.reduce(tf.logical_and, found), *optionals]


def _raise(
    goes_on: tf.Tensor, optionals: list[tf.Tensor], handles: list[tf.Tensor], fetches: list[Fetch]
) -> list[tf.Tensor]:
    def take(handle: tf.Tensor, attrs: AttrKey) -> tf.Tensor:
        with tf.control_dependencies(tf.raw_ops.IteratorGetNext(iterator=handle, **dict(attrs))):
            return tf.constant(True)

    return [
        tf.cond(
            goes_on & ~tf.raw_ops.OptionalHasValue(optional=optional),
            functools.partial(take, handle, attrs),
            lambda: tf.constant(False),
        )
        for optional, handle, (_, attrs) in zip(optionals, handles, fetches, strict=True)
    ]
