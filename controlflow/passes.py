"""The passes of this package, for the catalog."""

from controlflow import v1
from controlflow.case_to_if import CaseToIf
from controlflow.growing_carries import PadGrowingCarries
from controlflow.loop_counters import IsolateLoopCounters
from controlflow.tensor_lists.forward_values import ForwardListValues
from controlflow.tensor_lists.lower import LowerTensorLists

PASSES = (
    CaseToIf,
    ForwardListValues,
    IsolateLoopCounters,
    LowerTensorLists,
    PadGrowingCarries,
    *v1.PASSES,
)
