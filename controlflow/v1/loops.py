"""Assembling a While in the layout that TF2 traces, which its gradient and converters expect."""

import tensorflow as tf

from controlflow.v1.blocks import Wiring, stand_in
from controlflow.v1.frames import Carry, Frame
from controlflow.v1.plan import LoopLayout
from tfx_passes.ir import Builder, Loop, Value
from tfx_passes.ops import traits

_COUNTER, _MAXIMUM, _GOES_ON = range(3)


class LoopBuilder:
    """Slot 0 counts the iterations, slot 1 is their maximum, and then come the loop variables.

    Where the header runs in While's body, slot 2 holds the outcome of the latest test.
    """

    def __init__(self, frame: Frame, layout: LoopLayout, wiring: Wiring) -> None:
        self.layout, self.wiring = layout, wiring
        self.node = wiring.make_loop(layout.site)
        self.node.attrs["parallel_iterations"] = frame.enters[0].attrs["parallel_iterations"]
        self.loop = Loop(self.node)
        self.outside = wiring.builder(layout.site.parent, layout.site.name)
        for initial in (0, -1, True) if layout.inner else (0, -1):
            self.loop.capture(self.outside.constant(initial))
        self._carried: list[int] = []
        self._results: dict[int, Value] = {}

    def add_carry(self, carry: Carry, initial: Value) -> Value:
        """Return the parameter that stands for the Merge."""
        # The Merges of gradient loops declare the shape that they have in the first iteration.
        shape = carry.merge.outputs[0].shape
        shape = shape.most_specific_compatible_shape(carry.next_iteration.inputs[0].shape)
        if not shape.is_compatible_with(initial.shape):
            shape = shape.most_specific_compatible_shape(initial.shape)
        self._carried.append(self.loop.add_carry(initial, shape))
        return self.wiring.function(self.layout.header).params[-1]

    def final_value(self, value: Value) -> Value:
        """What a value of the header is when the test fails, as seen after the loop."""
        header = self.wiring.function(self.layout.header)
        if value in self.wiring.constants or value.node.function is not header:
            return value
        if value.node not in header.nodes:
            return self.node.outputs[self.wiring.slot(value)]
        slot = self.loop.add_carry(stand_in(self.outside, value), value.shape)
        self._results[slot] = value
        return self.node.outputs[slot]

    def finish(self, test: Value, results: list[Value]) -> None:
        """``test`` is a value of the header, and ``results`` are values of the TF1 body."""
        cond, body, inner = self.loop.cond, self.loop.body, self.layout.inner
        builder = Builder(body, self.layout.site.name)
        for slot, value in zip(self._carried, results, strict=True):
            if inner:
                unchanged = self.wiring.fetch(body.params[slot], inner.blocks[0])
                if value is self.wiring.fetch(body.params[slot], inner.blocks[1]):
                    continue
                value = self.wiring.add_results(inner, [unchanged, value])
            self._results[slot] = value
        self._results[_COUNTER] = builder.op("AddV2", body.params[_COUNTER], builder.constant(1))
        if inner:
            self._results[_GOES_ON], test = test, cond.params[_GOES_ON]
        values = (self._results.get(slot, param) for slot, param in enumerate(body.params))
        body.exit.set_inputs([builder.identity(v) if v.is_ref else v for v in values])
        if cond.exit.controls or test.node not in cond.nodes:
            test = Builder(cond, self.layout.site.name, controls=cond.exit.controls).identity(test)
        cond.exit.set_inputs([test])

    def adopt_maximum(self) -> None:
        """Move a TF1 ``maximum_iterations`` into its slot: the test is `count < maximum and ...`"""
        cond, node = self.loop.cond, self.node
        test = cond.results[0].source().node
        less = test.inputs[0].node if test.op == "LogicalAnd" else test
        if less is test or less.op != "Less" or not self._counts_iterations(less.inputs[0]):
            return
        limit = less.inputs[1]
        if (constant := limit.constant()) is not None:
            maximum = self.outside.constant(constant)
        elif limit in cond.params and self.loop.is_invariant(cond.params.index(limit)):
            maximum = node.inputs[cond.params.index(limit)]
        else:
            return
        if maximum.shape.rank == 0:
            unlimited = node.inputs[_MAXIMUM].node
            node.set_input(_MAXIMUM, maximum)
            unlimited.erase()
            less.set_inputs(cond.params[:2])

    def _counts_iterations(self, value: Value) -> bool:
        cond, body = self.loop.cond, self.loop.body
        if value.dtype != tf.int32 or value not in cond.params:
            return False
        slot = cond.params.index(value)
        step = body.results[slot].source().node
        return (
            is_scalar(self.node.inputs[slot], 0)
            and step.op in traits.ADDS
            and step.inputs[0] is body.params[slot]
            and is_scalar(step.inputs[1], 1)
        )


def is_scalar(value: Value, number: int) -> bool:
    constant = value.constant()
    return constant is not None and constant.shape == () and constant.numpy() == number
