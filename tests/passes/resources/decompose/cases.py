"""Operands for every composite op, and the two ways to run them: the kernel and the formula."""

import itertools
import zlib
from dataclasses import dataclass, field

import numpy as np
import tensorflow as tf

from tfx_passes.ir.op_defs import op_def
from tfx_passes.passes.resources.decompose.table import FORMULAS

RESOURCE_OPS = sorted(op for op in FORMULAS if not op_def(op).inputs[0].is_ref)
REFERENCE_OPS = sorted(FORMULAS.keys() - RESOURCE_OPS)
OPTIMIZER_OPS = [op for op in RESOURCE_OPS if "Apply" in op]
SCATTER_OPS = [op for op in RESOURCE_OPS if "Scatter" in op]
REPEATED = [3, 1, 3, 0, 3, 1, 3]
HYPERPARAMETERS = {
    "lr": 0.3, "alpha": 0.4, "rho": 0.8, "momentum": 0.7, "epsilon": 0.2, "l1": 0.6, "l2": 0.15,
    "l2_shrinkage": 0.25, "lr_power": -0.5, "beta1": 0.85, "beta2": 0.65, "beta1_power": 0.5,
    "beta2_power": 0.35, "beta": 0.75, "sign_decay": 0.55, "logbase": 0.9,
}  # fmt: skip
SWITCHES = ("use_nesterov", "update_slots", "multiply_linear_by_lr")
SIGNED_SLOTS = ("var", "m", "mom", "mg", "linear", "gradient_accumulator")


@dataclass
class Case:
    """An op, the first values of its variables, and its other operands."""

    op: str
    variables: list
    operands: list
    attrs: dict = field(default_factory=dict)

    def __str__(self):
        arrays = [f"{np.asarray(a).dtype}{np.shape(a)}" for a in (*self.variables, *self.operands)]
        return f"{self.op}({', '.join(arrays)}, {self.attrs})"

    def apply(self, handles, operands):
        """Run the op itself; return its result, or in a graph the op if it has none."""
        definition, attrs = op_def(self.op), dict(self.attrs)
        if "Gather" in self.op or self.op == "ResourceCountUpTo":
            attrs["dtype" if "Gather" in self.op else "T"] = tf.as_dtype(self.variables[0].dtype)
        names = [port.name for port in definition.inputs]
        inputs = dict(zip(names, (*handles, *operands), strict=True))
        return getattr(tf.raw_ops, self.op)(**inputs, **attrs)

    def by_kernel(self):
        variables = [tf.Variable(value) for value in self.variables]
        result = self.apply([v.handle for v in variables], map(tf.constant, self.operands))
        return [v.numpy() for v in variables] + ([] if result is None else [result.numpy()])

    def by_formula(self, tensors=None, **options):
        formula = FORMULAS[self.op]
        tensors = tensors or [tf.constant(a) for a in (*self.variables, *self.operands)]
        return formula.compute(*tensors, **formula.options(self.attrs | options))


def values(shape, dtype="float32", seed=0, signed=True):
    """Numbers that are neither tiny nor zero, and depend only on the arguments."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, seed)).encode()))
    dtype = tf.as_dtype(dtype)
    array = rng.uniform(0.5, 2, shape)
    if signed and not dtype.is_unsigned:
        array = array * rng.choice([-1, 1], shape)
    if dtype.is_complex:
        array = array + 0.2j * rng.uniform(0.5, 1, shape)
    if dtype == tf.string:
        return np.asarray(np.char.encode(np.asarray(array).astype(str)), object)
    if dtype == tf.bool:
        return np.asarray(array > 0)
    return np.asarray(array * 2 if dtype.is_integer else array).astype(dtype.as_numpy_dtype)


def switch_settings(op):
    names = [name for name in SWITCHES if name in op_def(op).attr_types]
    settings = itertools.product((False, True), repeat=len(names))
    return [dict(zip(names, setting, strict=True)) for setting in settings]


def optimizer(op, dtype="float32", shape=(5, 3), indices=REPEATED, attrs=None, **overrides):
    variables, operands = [], []
    indices = np.asarray(indices, getattr(indices, "dtype", np.int32))
    for port in op_def(op).inputs:
        name = port.name
        if name in overrides and name not in HYPERPARAMETERS:
            value = overrides[name]
        elif port.is_ref or port.dtype == tf.resource:
            value = values(shape, dtype, name, signed=name in SIGNED_SLOTS)
            value = (value / 4).astype(value.dtype) if name == "mg" else value  # Below sqrt(ms).
        elif name in ("grad", "delta"):
            value = values((len(indices), *shape[1:]) if "Sparse" in op else shape, dtype, name)
        elif name in ("indices", "global_step"):
            value = indices if name == "indices" else np.int64(3)
        else:
            number = (HYPERPARAMETERS | overrides)[name]
            value = np.asarray(number, tf.as_dtype(dtype).as_numpy_dtype)
        (variables if port.is_ref or port.dtype == tf.resource else operands).append(value)
    return Case(op, variables, operands, attrs or {})


def scatter(op, dtype="float32", shape=(5, 3), indices=REPEATED, scalar=False, **attrs):
    """For ScatterNd, a flat list of indices stands for indices with one coordinate."""
    indices = np.asarray(indices, getattr(indices, "dtype", np.int32))
    if "Nd" in op:
        indices = indices[:, None] if indices.ndim == 1 else indices
        updates = (*indices.shape[:-1], *shape[indices.shape[-1] :])
    else:
        updates = () if scalar else (*indices.shape, *shape[1:])
    table = values(shape, dtype)
    if "Div" in op and table.dtype.kind in "iu":
        table = table * np.asarray(30, table.dtype)
    return Case(op, [table], [indices, values(updates, dtype, 1)], attrs)


def slice_assign(key, value_shape=None, shape=(4, 5, 3), dtype="float32", index=np.int32):
    """``var[key] = value``."""
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    spec = []
    for position, item in enumerate(key if isinstance(key, tuple) else (key,)):
        if isinstance(item, slice):
            spec.append((item.start or 0, item.stop or 0, item.step or 1))
            on = [name for name, end in (("begin", item.start), ("end", item.stop)) if end is None]
        elif isinstance(item, int):
            spec.append((item, item + 1, 1))
            on = ["shrink_axis"]
        else:
            spec.append((0, 0, 1))
            on = ["new_axis" if item is None else "ellipsis"]
        for name in on:
            masks[name] |= 1 << position
    table = values(shape, dtype)
    value = values(np.shape(table[key]) if value_shape is None else value_shape, dtype, 1)
    operands = [*np.array(spec, index).T.copy(), value]
    attrs = {f"{name}_mask": mask for name, mask in masks.items()}
    return Case("ResourceStridedSliceAssign", [table], operands, attrs)


def skip(op, state=(5, 6, 7), delta=3, algorithm=1):
    kinds = (np.int64, np.int64) if op == "RngSkip" else (np.int32, np.uint64)
    operands = [kinds[0](algorithm), np.int64(delta).astype(kinds[1])]
    return Case(op, [np.array(state, np.int64)], operands)


def typical(op):
    """One float32 or integer case of any op, with its attributes off their defaults."""
    if "Apply" in op:
        return optimizer(op, attrs=switch_settings(op)[0 if "Adagrad" in op else -1])
    if "Scatter" in op:
        return scatter(op)
    if "Slice" in op:
        case = slice_assign(np.s_[1:3, ..., ::-2])
        return Case(op, case.variables, case.operands, case.attrs)
    if "Rng" in op:
        return skip(op, state=(-5, 6, 7))
    if "CountUpTo" in op:
        return Case(op, [np.int32(3)], [], {"limit": 9})
    if "Gather" in op:
        return Case(op, [values((5, 3))], [np.int32([[4, 1], [0, 2]])])
    return Case(op, [values((5, 3))], [] if op == "VariableShape" else [values((5, 3), seed=1)])


SLICES = [
    np.s_[1], np.s_[-1], np.s_[:, 2], np.s_[1:3], np.s_[::-1], np.s_[..., 1:], np.s_[3:0:-2, 1::3],
    np.s_[None, 1, ..., None, -2], np.s_[1, 2, 0], np.s_[-9:9, :-1], np.s_[2:2], np.s_[...],
    np.s_[:, 9:-9:-1], np.s_[3:1], np.s_[:, :, None],
]  # fmt: skip
TOLERANCES = {"float16": 2e-2, "bfloat16": 1.5e-1, "float64": 1e-12, "complex128": 1e-12}


def assert_same(got, want, what):
    assert len(got) == len(want), what
    for index, (a, b) in enumerate(zip(got, want, strict=True)):
        a, b, message = np.asarray(a), np.asarray(b), f"result {index} of {what}"
        assert a.shape == b.shape, message
        if b.dtype.kind in "OS":
            assert a.tolist() == b.tolist(), message
            continue
        assert a.dtype == b.dtype, message
        if b.dtype.kind in "iub":
            np.testing.assert_array_equal(a, b, message)
        else:
            tolerance = TOLERANCES.get(b.dtype.name, 1e-5)
            wide = np.complex128 if b.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(
                a.astype(wide), b.astype(wide), tolerance, tolerance, err_msg=message
            )
