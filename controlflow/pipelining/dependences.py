"""What has to happen before what, within a step and from one step to the next."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from controlflow.pipelining.accesses import Order, Resource, Shared
from controlflow.pipelining.program import Program
from controlflow.pipelining.stages import Stages, last_writers
from tfx_passes.ir import Node, Value


@dataclass(frozen=True, slots=True)
class Dependence:
    """``after`` follows ``before``, which runs in the same step or in the previous one."""

    before: Node
    after: Node
    crosses_steps: bool = False
    resource: Resource | None = None  # What orders them, if no value does.
    # The schedule need not keep it.
    is_optional: bool = False

    def describe(self) -> str:
        """The arrow to ``after``, in a path."""
        details = ["next step"] * self.crosses_steps
        if isinstance(self.resource, Value):
            details.append(f"both use {self.resource.node.name!r}")
        elif self.resource:
            details.append(f"ordered by {self.resource.value}")
        return f"-> {self.after.name!r}" + (f" ({', '.join(details)})" if details else "")


def dependences(
    program: Program, stages: Stages, stale: bool, guarded: Collection[Node] = ()
) -> list[Dependence]:
    """The ``guarded`` lookups never meet a row that the step before writes."""
    found = []
    for node in program.nodes:
        for value in dict.fromkeys(node.inputs):
            if value in program.commits:
                found.append(Dependence(program.commits[value], node, crosses_steps=True))
            elif value.node in program.function.nodes:
                found.append(Dependence(value.node, node))
        # Work without effects may run ahead of an assertion, which still fails in its turn.
        is_pure = node not in program.accesses
        for check in program.checks.get(node, ()):
            found.append(Dependence(check, node, False, Shared.FAILURE, is_pure))
    return [*found, *_through_resources(program, stages, stale, guarded)]


def _through_resources(
    program: Program, stages: Stages, stale: bool, guarded: Collection[Node]
) -> Iterator[Dependence]:
    writers = last_writers(program, stages.fixed)

    def is_lookup(node: Node, table: Resource) -> bool:
        if not isinstance(table, Value) or table in program.accesses[node].writes:
            return False
        # A counter that fell behind would repeat steps.
        has_rows = node.op == "VariableShape" or all(v.dtype.is_floating for v in node.outputs)
        stage = stages.fixed.get(node)
        return (
            has_rows and stage is not None and stages.first_lookup <= stage < writers.get(table, 0)
        )

    # Two steps in a row show every order that there is between steps.
    order, seen = Order(), set[Node]()
    for is_second in (False, True):
        seen.clear()
        for node, access in program.accesses.items():
            for before, resource in order.add(node, access):
                crosses = before not in seen
                if crosses != is_second or (stale and resource is Shared.FAILURE):
                    continue
                may_slip = resource in (Shared.OUTSIDE, Shared.PYTHON) or is_lookup(node, resource)
                is_apart = node in guarded and isinstance(resource, Value)
                is_optional = crosses and (is_apart or (stale and may_slip))
                yield Dependence(before, node, crosses, resource, is_optional)
            seen.add(node)
