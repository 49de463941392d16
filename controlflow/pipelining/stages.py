"""From the marks in a step to its stages, and to the stages that each node may be in."""

from collections import defaultdict
from dataclasses import dataclass

from controlflow.pipelining.marking import (
    BACKWARD,
    DENSE,
    EMBEDDING_STAGES,
    FORWARD,
    HOST,
    SEQUENTIAL,
    Mark,
)
from controlflow.pipelining.program import Program
from controlflow.pipelining.tables import READ
from tfx_passes.errors import RefusedError
from tfx_passes.ir import Node, Value, ancestors

# The prologue and epilogue grow with the square of this.
_MOST_STAGES = 8


@dataclass
class Stages:
    """Stages are known by their positions in ``names``."""

    names: list[str]
    # By how many steps each stage is behind the first when they overlap in full.
    lags: list[int]
    fixed: dict[Node, int]  # The marked nodes.
    earliest: dict[Node, int]  # Further nodes that belong to this stage or a later one.
    preferred: dict[Node, int]  # Where every node goes if its dependences leave the choice.
    first_lookup: int = 0  # What the stages before it read is never stale.


def find_stages(program: Program) -> Stages:
    """The stages of a program that has marks."""
    found = set(program.marks.values())
    marks = {node: SEQUENTIAL.get(str(mark), mark) for node, mark in program.marks.items()}
    is_embedding = set(marks.values()) <= set(EMBEDDING_STAGES)
    names = list[Mark](EMBEDDING_STAGES) if is_embedding else _in_order(marks, program)
    fixed = {node: names.index(mark) for node, mark in marks.items()}
    _separate_table_reads(program, fixed)
    stages = (
        _embedding_stages(program, fixed) if is_embedding else _own_stages(program, fixed, names)
    )
    if not found.isdisjoint(SEQUENTIAL):
        stages.lags = [0] * len(stages.names)
    for node in program.nodes:  # A variable's value is not carried from stage to stage for nothing.
        if node.op == READ and node.output.users and node.output.users.keys() <= fixed.keys():
            stages.preferred[node] = min(fixed[user] for user in node.output.users)
    return stages


def _embedding_stages(program: Program, fixed: dict[Node, int]) -> Stages:
    host, forward, dense = map(EMBEDDING_STAGES.index, (HOST, FORWARD, DENSE))
    lookups = [node for node, stage in fixed.items() if stage == forward]
    feeding = ancestors(lookups)
    preferred = {}
    for node in program.nodes:
        if node in program.clusters:
            preferred[node] = forward if node in feeding else dense
        else:
            preferred[node] = host if node in feeding or program.clusters else dense
    users = [user for user in _users(lookups, program) if user not in feeding]
    names = [HOST, FORWARD, DENSE, BACKWARD]
    return Stages(names, [0, 0, 1, 2], fixed, dict.fromkeys(users, dense), preferred, forward)


def _own_stages(program: Program, fixed: dict[Node, int], marks: list[Mark]) -> Stages:
    names, earliest = list(map(str, marks)), {}
    if len(names) == 1:
        names.append("(rest)")
        feeding = ancestors(fixed)
        earliest = {user: 1 for user in _users(list(fixed), program) if user not in feeding}
    if len(names) > _MOST_STAGES:
        raise RefusedError(f"it has {len(names)} stages; merge some, to leave {_MOST_STAGES}")
    preferred = dict.fromkeys(program.nodes, len(names) - 1)
    return Stages(names, list(range(len(names))), fixed, earliest, preferred)


def _users(nodes: list[Node], program: Program) -> list[Node]:
    """The unmarked nodes that compute something from the results of ``nodes``."""
    commits = set(program.commits.values())
    values = (value for node in nodes if node.op != "Const" for value in node.outputs)
    users = (user for value in values for user in value.users)
    return [user for user in users if user not in program.marks and user not in commits]


def _in_order(marks: dict[Node, Mark], program: Program) -> list[Mark]:
    """Numbers by value. Names as they first appear, but each after those whose values it uses."""
    pending = list(dict.fromkeys(marks.values()))
    if len(set(map(type, pending))) > 1:
        raise RefusedError("some of its stages have names and some have numbers; use one kind")
    if isinstance(pending[0], int):
        return sorted(pending)
    upstream: dict[Node, frozenset[Mark]] = defaultdict(frozenset)
    needs: dict[Mark, set[Mark]] = defaultdict(set)
    for node in program.nodes:
        upstream[node] = frozenset().union(*(upstream[value.node] for value in node.inputs))
        if node in marks and node.op != "Const":
            needs[marks[node]] |= upstream[node] - {marks[node]}
            upstream[node] = frozenset({marks[node]})
    ordered: list[Mark] = []
    while pending:
        ready = (name for name in pending if needs[name].isdisjoint(pending))
        ordered.append(next(ready, pending[0]))
        pending.remove(ordered[-1])
    return ordered


def last_writers(program: Program, fixed: dict[Node, int]) -> dict[Value, int]:
    """For each variable that marked nodes write, the last stage that does."""
    stages: dict[Value, int] = {}
    for node, access in program.accesses.items():
        for variable in access.variables & access.writes if node in fixed else ():
            stages[variable] = max(stages.get(variable, 0), fixed[node])
    return stages


def _separate_table_reads(program: Program, fixed: dict[Node, int]) -> None:
    """Where a lookup and an update share one read of their table, give each its own.

    The lookup's may then be stale, while the update starts from the table as it is by then.
    """
    writers, nodes = last_writers(program, fixed), []
    for node in program.nodes:
        nodes.append(node)
        variables = program.accesses[node].variables if node.op == READ else ()
        last = max((writers.get(variable, 0) for variable in variables), default=0)
        users = [user for user in node.output.users if user in fixed] if last else []
        if fixed.get(node, last) < last:
            moved, stage = [user for user in users if fixed[user] == last], None
        else:
            stage = min((fixed[user] for user in users), default=last)
            moved = [user for user in users if fixed[user] == stage < last and node not in fixed]
        if moved:
            nodes.append(twin := program.copy_of(node))
            for user in moved:
                user.set_inputs(twin.output if v is node.output else v for v in user.inputs)
            if stage is not None:
                fixed[twin] = stage
    program.nodes = nodes
    program.accesses = {node: program.accesses[node] for node in nodes if node in program.accesses}
