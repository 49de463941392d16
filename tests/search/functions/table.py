"""A call of a public function, on seeded inputs whose first axis is the batch."""

import zlib
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from tests.search.case import FEEDS, Case
from tests.search.functions.arguments import Fed

_ROOTS = {"tf": tf, "keras": keras}


@dataclass(frozen=True)
class FunctionCase:
    name: str
    args: tuple
    options: dict
    prefix: str  # What is done with the function, as in "the gradient of".

    def __str__(self):
        settings = [f"{key}={value}" for key, value in self.options.items() if key != "call"]
        kinds = {arg.dtype for arg in self.args[:1] if isinstance(arg, Fed)} - {None}
        details = ", ".join([*(kind.name for kind in kinds), *settings])
        call = f"{self.name}({details})" if details else self.name
        return f"{self.prefix} {call}".strip()

    def case(self):
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        drawn = [a.draw(rng, tf.float32) if isinstance(a, Fed) else a for a in self.args]
        fed = [position for position, arg in enumerate(self.args) if type(arg) is Fed]
        root, *path = self.name.split(".")
        function = _ROOTS[root]
        for name in path:
            function = getattr(function, name)
        options = dict(self.options)
        call = options.pop("call", lambda function, *args, **kwargs: function(*args, **kwargs))

        def apply(*tensors):
            args = list(drawn)
            for position, tensor in zip(fed, tensors, strict=True):
                args[position] = tensor
            results = tf.nest.flatten(call(function, *args, **options))
            return [part for y in results for part in _real_parts(tf.convert_to_tensor(y))]

        feed = [drawn[position] for position in fed]
        shapes = ([None, *array.shape[1:]] if array.ndim else [] for array in feed)
        specs = [
            tf.TensorSpec(shape, array.dtype) for shape, array in zip(shapes, feed, strict=True)
        ]
        return Case(str(self), apply, specs, [feed] * FEEDS)


def _real_parts(tensor):
    return [tf.math.real(tensor), tf.math.imag(tensor)] if tensor.dtype.is_complex else [tensor]


CASES: list[FunctionCase] = []


def under(module, prefix="", **shared):
    def add(names, *args, **options):
        """``call(function, *args)`` stands in for the plain call, if it is given."""
        for name in names.split():
            CASES.append(FunctionCase(f"{module}.{name}", args, shared | options, prefix))

    return add
