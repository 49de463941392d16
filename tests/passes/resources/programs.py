"""Random nests of loops, branches, calls and variable ops, with the same program in NumPy."""

import numpy as np
import tensorflow as tf

SIZE = 3
_UPDATES = ("assign", "add", "sub", "scatter", "slice")
_LEAVES = (*_UPDATES, "read", "read", "gather", "idle")
_NESTS = ("while", "while", "while_writing_in_cond", "if", "case", "call", "call_twice")


def random_block(rng, depth):
    """A list of (kind, variable, number, blocks). Integers, so that results match exactly."""
    block = []
    for _ in range(rng.integers(1, 4)):
        kind = rng.choice(_NESTS if depth and rng.random() < 0.6 else _LEAVES)
        count = {"if": 2, "case": 3}.get(kind, int(kind in _NESTS))
        blocks = [random_block(rng, depth - 1) for _ in range(count)]
        block.append((str(kind), int(rng.integers(3)), int(rng.integers(SIZE)), blocks))
    return block


class Program:
    """``program(x)`` runs in TensorFlow, on the variables; ``expected(x)`` on copies of them."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.block = random_block(rng, 2) + random_block(rng, 2)
        self.state = list(rng.integers(0, 9, (3, SIZE), np.int32))
        self.variables = [tf.Variable(value, name="v") for value in self.state]
        self.inputs = list(rng.integers(0, 9, (4, SIZE), np.int32))

    def __call__(self, x):
        return self._trace(self.block, x)

    def expected(self, x):
        return self._evaluate(self.block, x)

    def _trace(self, block, x):
        for statement in block:
            x = self._trace_one(*statement, x) % 101
        return x

    def _trace_one(self, kind, which, number, blocks, x):
        v, branches = self.variables[which], [lambda b=b: self._trace(b, x) for b in blocks]
        if kind == "assign":
            v.assign(x, read_value=False)
        elif kind == "add":
            v.assign_add(x, read_value=False)
        elif kind == "sub":
            v.assign_sub(x, read_value=False)
        elif kind == "scatter":
            v.scatter_add(tf.IndexedSlices(x[:2], tf.constant([number, 0])))
        elif kind == "slice":
            v[number].assign(x[0])
        elif kind == "read":
            return 3 * x + v
        elif kind == "gather":
            return x + tf.gather(v, x % SIZE)
        elif kind == "if":
            return tf.cond(x[number] % 2 == 0, *branches)
        elif kind == "case":
            return tf.switch_case(x[number] % 4, branches)
        elif kind.startswith("call"):
            callee = tf.function(lambda y: self._trace(blocks[0], y), autograph=False)
            return callee(callee(x)) if kind == "call_twice" else callee(x)
        elif kind.startswith("while"):

            def cond(i, y):
                if kind == "while_writing_in_cond":
                    v.assign_add(y, read_value=False)
                return i < (x[number] + v[0]) % 4

            return tf.while_loop(cond, lambda i, y: (i + 1, self._trace(blocks[0], y)), (0, x))[1]
        return x + 1

    def _evaluate(self, block, x):
        for statement in block:
            x = self._evaluate_one(*statement, x) % 101
        return x

    def _evaluate_one(self, kind, which, number, blocks, x):
        v = self.state[which]
        if kind == "assign":
            v[:] = x
        elif kind in ("add", "sub"):
            v += x if kind == "add" else -x
        elif kind == "scatter":
            np.add.at(v, [number, 0], x[:2])
        elif kind == "slice":
            v[number] = x[0]
        elif kind == "read":
            return 3 * x + v
        elif kind == "gather":
            return x + v[x % SIZE]
        elif kind == "if":
            return self._evaluate(blocks[x[number] % 2], x)
        elif kind == "case":
            return self._evaluate(blocks[min(x[number] % 4, 2)], x)
        elif kind.startswith("call"):
            x = self._evaluate(blocks[0], x)
            return self._evaluate(blocks[0], x) if kind == "call_twice" else x
        elif kind.startswith("while"):
            i, y = 0, x
            while True:
                if kind == "while_writing_in_cond":
                    v += y
                if i >= (x[number] + v[0]) % 4:
                    return y
                i, y = i + 1, self._evaluate(blocks[0], y)
        return x + 1
