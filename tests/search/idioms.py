"""Near misses of the expressions that converters and runtimes simplify.

An optimiser's pattern seldom checks all that it should. So each idiom is changed in a place or
two: the order of operands, a number, an axis, a shape, or who else reads a step's result.
"""

import ast
import random

import numpy as np
import tensorflow as tf

from tests.search.case import FEEDS, Case
from tests.search.chains import is_tame
from tests.search.idiom_table import IDIOMS
from tests.support import f32, normal

_NAMES = {
    "tf": tf, "nn": tf.nn, "conv": tf.nn.conv2d, "rsqrt": tf.math.rsqrt, "mean": tf.reduce_mean,
    "total": tf.reduce_sum, "add": lambda x, y: tf.raw_ops.Add(x=x, y=y),
    "cast": lambda x: tf.cast(x, tf.float32),
}  # fmt: skip
_OTHER_OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}


def _in_place_of(node, rng, shape):
    """Texts that may stand for ``node``."""
    text, found = ast.unparse(node), []
    if isinstance(node, ast.Constant):
        return _other_literals(node.value, shape)
    if isinstance(node, ast.Name):
        others = ["tf.tanh({})", "-{}", "{}[..., :1]", "{}[:1]", "{}[None]", "tf.identity({})"]
        return [other.format(text) for other in others if text in ["x", "d", "e", "s"]]
    if text.startswith("C(") and isinstance(node, ast.Call):
        sizes = [rng.choice([size, 1]) for size in (2, *shape)[rng.randint(0, len(shape)) :]]
        return [f"C(*{sizes})", "C()", f"{text} + mean(x)", f"0 * {text}"]
    if isinstance(node, ast.BinOp):
        found.append(ast.unparse(ast.BinOp(node.right, node.op, node.left)))
        if other := _OTHER_OPERATORS.get(type(node.op)):
            found.append(ast.unparse(ast.BinOp(node.left, other(), node.right)))
    if isinstance(node, ast.Compare):
        left, right = ast.unparse(node.left), ast.unparse(node.comparators[0])
        found += [f"tf.greater({right}, {left})", f"{left} <= {right}"]
    if isinstance(node, ast.Call) and len(node.args) == 2:
        found.append(ast.unparse(ast.Call(node.func, node.args[::-1], node.keywords)))
    if isinstance(node, ast.List) and len(node.elts) > 1:
        found.append(ast.unparse(ast.List(rng.sample(node.elts, len(node.elts)))))
    return [*found, f"returned({text})"] if isinstance(node, ast.BinOp | ast.Call) else found


def _other_literals(value, shape):
    if isinstance(value, bool):
        return [repr(not value)]
    if isinstance(value, int):
        return [repr(value + 1), repr(value - 1)]
    if isinstance(value, str):
        return [repr("SAME" if value == "VALID" else "VALID")]
    if not isinstance(value, float):
        return []
    shapes = ([1], [1] * len(shape), [1] * (len(shape) + 1))
    tensors = [f"tf.fill({sizes}, {value})" for sizes in shapes]
    varied = [f"({value} + C({shape[-1]}) ** 2)", f"({value} + mean(x * x))"]
    return [repr(value + 2), repr(-value - 0.5), repr(value * 1.01), *tensors, *varied]


def changed(text, rng, shape):
    """``text`` with one change."""
    nodes = [node for node in ast.walk(ast.parse(text, mode="eval")) if isinstance(node, ast.expr)]
    while not (others := _in_place_of(node := rng.choice(nodes), rng, shape)):
        pass
    return f"{text[: node.col_offset]}({rng.choice(others)}){text[node.end_col_offset :]}"


def idiom_case(text, shape, declared):
    def function(x):
        further = []

        def returned(tensor):
            further.append(tf.identity(tensor))
            return tensor

        constants = {"C": lambda *sizes: tf.constant(normal(*sizes)), "returned": returned}
        return [tf.identity(eval(text, _NAMES | constants | {"x": x})), *further]

    feeds = [[normal(*shape, seed=seed + 1)] for seed in range(FEEDS)]
    text_of_case = f"{shape} as {declared}: {text}"
    return Case(text_of_case, function, [f32(*declared)], feeds, adds_up=True, slack=10)


def is_sound(case):
    """TensorFlow takes it, and its results follow the inputs without jumps."""
    try:
        for (x,) in case.feeds:
            results, moved = (case.function(tf.constant(x * scale)) for scale in (1, 1.00001))
            for y, other in zip(results, moved, strict=True):
                is_plain = y.dtype == tf.float32 and y.shape.rank <= 5 and np.size(y) > 0
                if not (is_plain and is_tame(y) and np.allclose(y, other, 1e-3, 1e-3)):
                    return False
    except (tf.errors.OpError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return False
    return True


def draw_idiom(seed):
    rng = random.Random(f"idiom {seed}")
    shape, idiom = rng.choice([(shape, text) for shape, texts in IDIOMS.items() for text in texts])
    declared = rng.choice([shape, (None, *shape[1:])])
    while True:
        text = idiom
        for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 2, 2, 2, 3])):
            text = changed(text, rng, shape)
        if rng.random() < 0.1:
            text = f"(lambda x: {text})({idiom})"
        if is_sound(case := idiom_case(text, shape, declared)):
            return case
