"""Loops over a sequence: recurrent cells, lists that are read as they fill, and appends."""

import random

import numpy as np
import tensorflow as tf

from tests.search.case import FEEDS, Case
from tests.support import f32, normal

_UNITS = 2
_MIXES = ["z * h + (1 - z) * n", "n + z * (h - n)", "(1 - z) * h + n * z"]


def _case(text, function, rng, fewest_steps, has_strange=False):
    """The one input has steps, rows and three features. Static loops count as long from 17 on."""
    lengths = [n for n in (0, 1, 2, 3, 5, 8, 9, 17, 40) if n >= fewest_steps]
    declared = rng.choice([None, None, rng.choice(lengths) or 1]), rng.choice([None, 1, 2])
    feeds = []
    for number in range(FEEDS):
        steps = declared[0] or rng.choice(lengths if number else lengths[1:])
        x = normal(steps, declared[1] or rng.randint(1, 3), 3, seed=number)
        if has_strange and x.size and number == FEEDS - 1:
            x.flat[rng.randrange(x.size)] = rng.choice([np.nan, np.inf, -np.inf, 1e25])
        feeds.append([x])
    case = Case(f"{declared} {text}", function, [f32(*declared, 3)], feeds, adds_up=True, slack=10)
    case.has_empty = any(not x.size for (x,) in feeds)
    return case


def _cell(kind, mix, seed):
    width = _UNITS * {"LSTM": 4, "RNN": 1}.get(kind, 3)
    w, r, b = (normal(*shape, width, seed=seed) / 2 for shape in ([3], [_UNITS], []))

    def step(x, h, c):
        if kind == "RNN":
            return tf.tanh(x @ w + b + h @ r), c
        if kind == "LSTM":
            g, o, f, i = tf.split(tf.concat([h, x], 1) @ np.concatenate([r, w]) + b, 4, 1)
            c = tf.sigmoid(f + 1) * c + tf.sigmoid(i) * tf.tanh(g)
            return tf.sigmoid(o) * tf.tanh(c), c
        (z, reset, n), own = tf.split(x @ w + b, 3, 1), np.split(r, 3, 1)
        z, reset = tf.sigmoid(z + h @ own[0]), tf.sigmoid(reset + h @ own[1])
        n = tf.tanh(n + (reset * (h @ own[2] - 1) if kind == "GRU" else (reset * h) @ own[2]))
        return eval(mix, {"z": z, "h": h, "n": n}), c

    return step


def recurrent(seed):
    rng = random.Random(f"recurrent {seed}")
    kind, mix = rng.choice(["LSTM", "GRU", "GRU that resets first", "RNN"]), rng.choice(_MIXES)
    masking, is_backwards = rng.choice([None, "held", "zeros"]), rng.random() < 0.3
    cell, kept = _cell(kind, mix, seed), rng.sample(range(3), rng.randint(1, 3))

    def loop(x):
        count = tf.shape(x)[0]

        def body(t, h, c, outputs):
            row = x[count - 1 - t if is_backwards else t]
            new_h, new_c = cell(row, h, c)
            output = new_h
            if masking:
                mask = row[:, :1] > -0.5
                output = tf.where(mask, new_h, h if masking == "held" else 0.0)
                new_h, new_c = tf.where(mask, new_h, h), tf.where(mask, new_c, c)
            states = (tf.ensure_shape(state, h.shape) for state in (new_h, new_c))
            return t + 1, *states, outputs.write(t, output)

        h = tf.fill([x.shape[1] or tf.shape(x)[1], _UNITS], 0.25)
        outputs = tf.TensorArray(tf.float32, count, element_shape=h.shape)
        _, h, c, outputs = tf.while_loop(lambda t, *_: t < count, body, (0, h, -h, outputs))
        return [[h, c, outputs.stack()][number] for number in kept]

    text = f"{kind} by {mix}, mask {masking}, {'backwards, ' * is_backwards}giving {kept}"
    return _case(text, loop, rng, 1 if 2 in kept else 0, has_strange=True)


def read_while_written(seed):
    rng = random.Random(f"reading {seed}")
    step, before, after = rng.choice([1, -1]), *(rng.sample(range(-2, 3), n) for n in (2, 1))

    def loop(x):
        def body(i, rows, total):
            rows = rows.write(
                i, tf.tanh(x[i] + rows.read(i + before[0]) - rows.read(i + before[1]))
            )
            return i + step, rows, tf.ensure_shape(total / 2 + rows.read(i + after[0]), total.shape)

        count = tf.shape(x)[0]
        rows = tf.TensorArray(tf.float32, count, clear_after_read=False).unstack(-x)
        start = 2 if step > 0 else count - 3, rows, x[0]
        _, rows, total = tf.while_loop(lambda i, *_: (i >= 2) & (i < count - 2), body, start)
        return [rows.stack(), total]

    return _case(f"steps of {step} that read at {before}, and then at {after}", loop, rng, 1)


_READS = ["0.0", "k[-1]", "k[-3:]", "k[-3:-1]", "k[-4::2]", "k[-2:, ::-1]", "k[0]", "k[1:]", "k"]


def appending(seed):
    rng = random.Random(f"appending {seed}")
    read, axis, is_ragged = rng.choice(_READS), rng.randrange(2), rng.random() < 0.4
    read = read.replace("k[", "k[:, ") if axis else read

    def loop(x):
        def turned(y):
            return tf.transpose(y, [1, 0, 2]) if axis else y

        def body(i, k):
            piece = tf.stack([x[i], -x[i]])[: i % 3] if is_ragged else x[i][None]
            seen = tf.sin(tf.reduce_sum(eval(read, {"k": k})) / 16)
            return i + 1, tf.concat([k, turned(piece) + seen], axis)

        dims = [x.shape[1], None, 3] if axis else [None, x.shape[1], 3]
        shapes, start = (tf.TensorShape([]), tf.TensorShape(dims)), (1, turned(x[:1]))
        return tf.while_loop(lambda i, _: i < tf.shape(x)[0], body, start, shapes)[1:]

    case = _case(f"appends along {axis}, {'ragged, ' * is_ragged}reading {read}", loop, rng, 1)
    case.is_padded = True
    case.has_empty |= is_ragged or ":" in read  # The first steps may take an empty slice.
    return case
