"""Turning TF1 control flow and tensor arrays into their TF2 forms."""

from controlflow.v1.arrays import ConvertTensorArrays
from controlflow.v1.functionalize import FunctionalizeControlFlow
from controlflow.v1.variables import ConvertReferenceVariables

PASSES = (FunctionalizeControlFlow, ConvertTensorArrays, ConvertReferenceVariables)
