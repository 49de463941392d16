"""The Apply and SparseApply ops, each made from its optimizer's step."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfx_passes.ir import Node
from tfx_passes.ir.op_defs import OpDef, op_def
from tfx_passes.passes.resources.decompose import optimizers
from tfx_passes.passes.resources.decompose.formula import Formula, Tensors
from tfx_passes.passes.resources.decompose.rows import Rows, update_in_turn
from tfx_passes.passes.resources.decompose.sizes import count, reshape, shaped_like

Step = Callable[..., Tensors]

_DENSE: dict[str, Step] = {
    "AdaMax": optimizers.adamax,
    "Adadelta": optimizers.adadelta,
    "Adagrad": optimizers.adagrad,
    "AdagradDA": optimizers.adagrad_da,
    "AdagradV2": optimizers.adagrad_v2,
    "Adam": optimizers.adam,
    "AdamWithAmsgrad": optimizers.amsgrad,
    "AddSign": optimizers.add_sign,
    "CenteredRMSProp": optimizers.centered_rms_prop,
    "Ftrl": optimizers.ftrl,
    "FtrlV2": optimizers.ftrl,
    "GradientDescent": optimizers.gradient_descent,
    "KerasMomentum": optimizers.keras_momentum,
    "Momentum": optimizers.momentum,
    "PowerSign": optimizers.power_sign,
    "ProximalAdagrad": optimizers.proximal_adagrad,
    "ProximalGradientDescent": optimizers.proximal_gradient_descent,
    "RMSProp": optimizers.rms_prop,
}
_SPARSE: dict[str, Step] = _DENSE | {
    "AdagradDA": optimizers.sparse_adagrad_da,
    "CenteredRMSProp": optimizers.sparse_centered_rms_prop,
    "Ftrl": functools.partial(optimizers.ftrl, sparse=True),
    "FtrlV2": functools.partial(optimizers.ftrl, sparse=True),
}
_REAL_ONLY = ("AdaMax", "AdagradDA", "Amsgrad", "Ftrl", "Proximal", "Sign")
_OPTIONS = ("multiply_linear_by_lr", "update_slots", "use_nesterov")


def _dense(step: Step, grad_slot: int) -> Step:
    def dense(*operands: tf.Tensor, **options: Any) -> Tensors:
        grad = shaped_like(operands[grad_slot], operands[0])
        return step(*operands[:grad_slot], grad, *operands[grad_slot + 1 :], **options)

    return dense


def _sparse(step: Step, variables: int, grad_slot: int) -> Step:
    def sparse(*operands: tf.Tensor, distinct: bool = False, **options: Any) -> Tensors:
        tables, leading = operands[:variables], operands[variables:grad_slot]
        grad, indices, *trailing = operands[grad_slot:]
        rows, width = Rows.along_first_axis(tables[0], indices, distinct), count(tables[0], 1)
        matrices = [reshape(table, [rows.size, width]) for table in tables]
        results = update_in_turn(
            lambda *row: step(*row[:-1], *leading, row[-1], *trailing, **options),
            matrices,
            rows,
            reshape(grad, [count(indices), width]),
        )
        return tuple(
            table if result is matrix else shaped_like(result, table)
            for table, matrix, result in zip(tables, matrices, results, strict=True)
        )

    return sparse


def _unless_inexact(node: Node) -> str | None:
    dtype = node.attrs["T"]
    if dtype.is_floating or (dtype.is_complex and not any(name in node.op for name in _REAL_ONLY)):
        return None
    return f"TensorFlow has no kernel that says what it means for {dtype.name}"


def _formula(name: str, definition: OpDef, is_sparse: bool) -> Formula:
    ports = definition.inputs
    (grad_slot,) = (slot for slot, port in enumerate(ports) if port.name in ("grad", "delta"))
    if not is_sparse:
        return Formula(_dense(_DENSE[name], grad_slot), _unless_inexact, _OPTIONS)
    variables = sum(port.dtype == tf.resource for port in ports)
    compute = _sparse(_SPARSE[name], variables, grad_slot)
    return Formula(compute, _unless_inexact, (*_OPTIONS, "distinct"))


def _formulas() -> dict[str, Formula]:
    formulas: dict[str, Formula] = {}
    for name, kind in itertools.product(_DENSE, ("Apply", "SparseApply")):
        if definition := op_def(f"Resource{kind}{name}"):
            formula = _formula(name, definition, kind == "SparseApply")
            formulas |= {op: formula for op in (f"Resource{kind}{name}", kind + name) if op_def(op)}
    return formulas


FORMULAS = _formulas()
