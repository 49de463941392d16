"""Making a tape keep all the inputs and outputs of an op.

A tape drops what TensorFlow's own gradient of an op does not read, by a table of op names that is
compiled in. So such an op is recorded under an alias. Its wrapper would record it from C++, unless
it is sent down its slower Python path; that happens only while something is recording.
"""

from typing import Any

import tensorflow as tf

from tfx_passes._tf_private import FallbackException, eager_execute, pywrap_tfe

_kept: set[str] = set()
_record = eager_execute.record_gradient


def alias_of(op: str) -> str:
    return f"{op}AsRecordedWhileInstalled"


def _record_under_alias(op: str, *args: Any) -> None:
    _record(alias_of(op) if op in _kept else op, *args)


class _Dispatcher:
    """Stands in for ``pywrap_tfe`` in a module of op wrappers, which calls only this of it."""

    @staticmethod
    def TFE_Py_FastPathExecute(context: Any, op: str, *args: Any) -> Any:
        if op in _kept and eager_execute.must_record_gradient():
            raise FallbackException
        return pywrap_tfe.TFE_Py_FastPathExecute(context, op, *args)


def _wrapper_globals(op: str) -> dict[str, Any]:
    wrapper = getattr(tf.raw_ops, op)
    while hasattr(wrapper, "__wrapped__"):
        wrapper = wrapper.__wrapped__
    return wrapper.__globals__


def keep(op: str) -> None:
    _kept.add(op)
    _wrapper_globals(op)["pywrap_tfe"] = _Dispatcher
    eager_execute.record_gradient = _record_under_alias


def release(op: str) -> None:
    _kept.remove(op)
    module = _wrapper_globals(op)
    if all(_wrapper_globals(other) is not module for other in _kept):
        module["pywrap_tfe"] = pywrap_tfe
    if not _kept:
        eager_execute.record_gradient = _record
