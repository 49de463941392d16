"""Calls of TensorFlow's public functions and of Keras's layers."""

from tests.search.functions import common, irregular, layers, rare, training  # noqa: F401
from tests.search.functions.table import CASES

__all__ = ["CASES"]
