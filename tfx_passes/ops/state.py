"""Ops with effects, and ops on variables and tables."""

import re
from collections.abc import Mapping
from typing import Any

from tfx_passes.ops import traits

# Ops that only look at the resources among their operands.
RESOURCE_READS = frozenset({
    "ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp",
    "LookupTableFindV2", "LookupTableSizeV2", "LookupTableExportV2", "IsVariableInitialized",
})  # fmt: skip
# Ops whose only effect is on the variables among their operands.
_VARIABLE_WRITE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?(Sparse)?Apply\w+|(Resource)?CountUpTo"
    r"|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)|(Resource)?StridedSliceAssign"
    r"|RngReadAndSkip|RngSkip|Stateful(Uniform|StandardNormal|TruncatedNormal|Random)\w*"
)
VARIABLE_DECLARATIONS = frozenset({"VarHandleOp", "VariableV2", "Variable"})
TABLE_DECLARATIONS = frozenset({
    "HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2",
})  # fmt: skip
# Stateful, but with a state that nothing else can see: unused ones may go.
SELF_CONTAINED = VARIABLE_DECLARATIONS | TABLE_DECLARATIONS | {
    "RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "RandomGamma",
    "RandomPoissonV2", "RandomShuffle", "Multinomial", "ParameterizedTruncatedNormal", "Timestamp",
}  # fmt: skip
# Not marked stateful, yet they reach outside the graph, or mark something for a later compiler.
UNDECLARED_EFFECTS = traits.REPLICA_MARKS | {
    "ReadFile", "WriteFile", "MatchingFiles", "ImmutableConst", "PyFuncStateless", "Abort",
    "GenerateVocabRemapping", "DecodeProtoV2", "EncodeProto", "Batch", "Unbatch", "UnbatchGrad",
    "DebugIdentity", "DebugNanCount", "DebugNumericSummary", "Copy", "CopyHost",
    "TPUReplicateMetadata", "TPUCompilationResult", "InplaceAdd", "InplaceSub", "InplaceUpdate",
}  # fmt: skip
# Not marked stateful, yet each run may draw other numbers.
UNDECLARED_DRAWS = frozenset({"FractionalAvgPool", "FractionalMaxPool"})
# They overwrite their first operand, and the ops below hand on the very memory of theirs.
IN_PLACE = frozenset({"InplaceAdd", "InplaceSub", "InplaceUpdate"})
SHARES_MEMORY = traits.RESHAPES | {"Identity", "StopGradient"}
# Effects that can neither see a variable nor hand control to code that can.
_BLIND_EFFECT = re.compile(
    r"Assert|Print(V2)?|CheckNumerics(V2)?|(Read|Write)File|Write\w*Summary|LookupTable\w+"
)
# Marks a node that only orders effects. It counts as an effect itself, so that it stays.
TOKEN_MARK = "_effect_token"

# Their result shares its memory with an operand, a variable or a list.
COPIES_NO_DATA = SHARES_MEMORY | {"ReadVariableOp", "TensorListGetItem", "TensorListPopBack"}
# The beginnings of the names of ops that fill a table.
FILLS_TABLE = ("InitializeTable", "LookupTableImport")
# For each table that has no name, the op that makes the same table with one.
NAMED_TABLES = {
    "AnonymousHashTable": "HashTableV2",
    "AnonymousMutableHashTable": "MutableHashTableV2",
    "AnonymousMutableHashTableOfTensors": "MutableHashTableOfTensorsV2",
    "AnonymousMutableDenseHashTable": "MutableDenseHashTableV2",
}
FILLS_TABLE_FROM_TENSORS = ("LookupTableImportV2", "InitializeTableV2")
TABLE_LOOKUPS = ("LookupTableFindV2", "LookupTableSizeV2")
# They draw from a `tf.random.Generator`, and advance it.
GENERATOR_DRAWS = (
    "StatefulRandomBinomial", "StatefulStandardNormal", "StatefulStandardNormalV2",
    "StatefulTruncatedNormal", "StatefulUniform", "StatefulUniformFullInt", "StatefulUniformInt",
)  # fmt: skip
INITIALIZATION_TESTS = ("VarIsInitializedOp", "IsVariableInitialized")
PYTHON_CALLS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
ITERATOR_READS = ("IteratorGetNext", "IteratorGetNextSync")
# Stateful, but with nothing to change outside the loaded model.
_STAYS_INSIDE = re.compile(
    r"Assert|CheckNumerics(V2)?|Print|Restore(V2|Slice)?|ReadFile|(Lookup|Initialize)Table\w*"
    r"|\w*HashTable\w*|TensorArray\w*|Stack\w*|Random[A-Z]\w*|\w+CandidateSampler|Inplace\w+"
    r"|DestroyResourceOp|DisableCopyOnRead|(Destroy)?TemporaryVariable|Empty|Cudnn\w+"
    r"|SampleDistortedBoundingBox\w*|NonDeterministicInts"
)


def only_logs(op: str, attrs: Mapping[str, Any]) -> bool:
    """Whether this is a ``tf.print`` to the console."""
    return op == "PrintV2" and not attrs["output_stream"].startswith(b"file://")


def stays_inside(op: str) -> bool:
    """Whether a stateful op is known to leave files, the network and Python alone."""
    return op in SELF_CONTAINED or is_variable_op(op) or _STAYS_INSIDE.fullmatch(op) is not None


def writes_variables(op: str) -> bool:
    return _VARIABLE_WRITE.fullmatch(op) is not None


def is_variable_op(op: str) -> bool:
    """Whether ``op`` declares, reads or writes a variable."""
    is_read = op in RESOURCE_READS and not op.startswith("LookupTable")
    return is_read or op in VARIABLE_DECLARATIONS or writes_variables(op)


def is_blind_to_variables(op: str) -> bool:
    return _BLIND_EFFECT.fullmatch(op) is not None
