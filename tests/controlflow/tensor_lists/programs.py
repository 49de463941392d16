"""Seeded random programs of list ops, loops and branches, valid for every input."""

import random

import numpy as np
import tensorflow as tf

from tests.support import f32, i32, normal

raw = tf.raw_ops
FLOAT = {"element_dtype": tf.float32}
SPECS = {"x": f32(None, 2), "n": i32()}
FEEDS = [{"x": normal(rows, 2), "n": np.int32(n)} for rows, n in [(3, 2), (1, 0), (2, 3)]]


def length(items):
    return raw.TensorListLength(input_handle=items)


class Program:
    """A list and a checksum of all that was read from it go through random statements."""

    def __init__(self, seed):
        self.seed = seed

    def __call__(self, x, n):
        self.random = rng = random.Random(self.seed)
        self.x, self.n = x, n
        self.kind = rng.choice(["static", "dynamic", "ragged"])
        self.declared = rng.choice([-1, [-1, 2]] + [[2, 2]] * (self.kind == "static"))
        self.statements = rng.sample(STATEMENTS, rng.randint(2, 5))
        total = tf.reduce_sum(x)
        items, total = self.block(self.new_list(total), total, n, depth=0)
        items = raw.TensorListPushBack(input_handle=items, tensor=self.element(total, n))
        if self.kind == "ragged":
            leading = tf.ones([length(items)], tf.int64)
            joined, _ = raw.TensorListConcatV2(
                input_handle=items, element_shape=[-1, 2], leading_dims=leading, **FLOAT
            )
        else:
            joined = raw.TensorListStack(input_handle=items, element_shape=self.hint(), **FLOAT)
        return {"total": total, "length": length(items), "joined": joined}

    def hint(self):
        return tf.shape(self.x) if self.kind == "dynamic" else [2, 2]

    def element(self, total, i):
        if self.kind == "static":
            return tf.sin(total + tf.reshape(tf.range(4.0), [2, 2]))
        if self.kind == "dynamic":
            return tf.sin(total + self.x)
        return tf.sin(total + tf.reshape(tf.range(6.0), [3, 2]))[: i % 3 + 1]

    def rows(self, total, count):
        first = self.element(total, 1)
        return tf.stack([first + k for k in range(count)])

    def new_list(self, total):
        shape = {"element_shape": self.declared}
        choice = self.random.randrange(4)
        if choice == 0:
            return raw.EmptyTensorList(max_num_elements=-1, **shape, **FLOAT)
        if choice == 1:
            return raw.TensorListReserve(num_elements=self.n, **shape, **FLOAT)
        if choice == 2:
            return raw.TensorListFromTensor(tensor=self.rows(total, 2), **shape)
        rows = self.rows(total, 2)
        return raw.TensorListScatterV2(tensor=rows, indices=[2, 0], num_elements=4, **shape)

    def block(self, items, total, i, depth):
        for _ in range(self.random.randint(1, 3)):
            choices = self.statements + [Program.loop, Program.branch] * (2 - depth)
            items, total = self.random.choice(choices)(self, items, total, i, depth)
        return items, total

    def seen(self, total, value):
        weights = tf.cast(tf.range(tf.size(value)), tf.float32)
        size = tf.cast(tf.size(value), tf.float32)
        return tf.sin(total) + 0.1 * (
            tf.reduce_sum(tf.reshape(value, [-1]) * tf.cos(weights)) + size
        )

    def if_any(self, items, total, statement):
        return tf.cond(length(items) > 0, lambda: tuple(statement()), lambda: (items, total))

    def loop(self, items, total, i, depth):
        def body(j, items, total):
            return j + 1, *self.block(items, total, j, depth + 1)

        return tf.while_loop(lambda j, *_: j < self.n, body, (0, items, total))[1:]

    def branch(self, items, total, i, depth):
        sides = [lambda: tuple(self.block(items, total, i, depth + 1))] * self.random.choice([2, 3])
        if len(sides) == 2:
            return tf.cond(tf.equal(i % 2, 0), *sides)
        return tf.switch_case(i, sides)

    def push(self, items, total, i, depth):
        return raw.TensorListPushBack(
            input_handle=items, tensor=self.element(total, i)
        ), total + 0.5

    def write(self, items, total, i, depth):
        item = self.element(total, i)
        return raw.TensorListSetItem(
            input_handle=items, index=i, item=item, resize_if_index_out_of_bounds=True
        ), total + 0.25

    def overwrite(self, items, total, i, depth):
        def statement():
            item, index = self.element(total, i + 1), i % length(items)
            return raw.TensorListSetItem(input_handle=items, index=index, item=item), total

        return self.if_any(items, total, statement)

    def read(self, items, total, i, depth):
        def statement():
            item = raw.TensorListGetItem(
                input_handle=items, index=i % length(items), element_shape=self.open_hint(), **FLOAT
            )
            return items, self.seen(total, item)

        return self.if_any(items, total, statement)

    def open_hint(self):
        """A hint that shape inference cannot mistake for the shape of a written element."""
        return tf.stack([self.n + 1, 2]) if self.kind == "ragged" else self.hint()

    def pop(self, items, total, i, depth):
        def statement():
            rest, item = raw.TensorListPopBack(
                input_handle=items, element_shape=self.open_hint(), **FLOAT
            )
            return rest, self.seen(total, item)

        return self.if_any(items, total, statement)

    def resize(self, items, total, i, depth):
        size = self.random.choice([i + 1, length(items) + 1, 1])
        return raw.TensorListResize(input_handle=items, size=size), total

    def scatter(self, items, total, i, depth):
        rows, indices = self.rows(total, 3), tf.stack([i, 1, i])
        # TensorFlow's kernel fills a gap that it makes with junk, not with unset elements.
        items = raw.TensorListResize(input_handle=items, size=tf.maximum(length(items), i + 1))
        return raw.TensorListScatterIntoExistingList(
            input_handle=items, tensor=rows, indices=indices
        ), total

    def gather(self, items, total, i, depth):
        def statement():
            index = i % length(items)
            indices = tf.stack([index, index if self.kind == "ragged" else 0])
            rows = raw.TensorListGather(
                input_handle=items, indices=indices, element_shape=self.hint(), **FLOAT
            )
            return items, self.seen(total, rows)

        return (items, total) if self.kind == "ragged" else self.if_any(items, total, statement)

    def double(self, items, total, i, depth):
        return raw.AddN(inputs=[items, raw.ZerosLike(x=items), items]), total

    def join(self, items, total, i, depth):
        more = raw.TensorListFromTensor(tensor=self.rows(total, 2), element_shape=self.declared)
        return raw.TensorListConcatLists(input_a=items, input_b=more, **FLOAT), total


STATEMENTS = [
    Program.push,
    Program.write,
    Program.overwrite,
    Program.read,
    Program.pop,
    Program.resize,
    Program.scatter,
    Program.gather,
    Program.double,
    Program.join,
]
