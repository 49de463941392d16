"""docs/op-support.md, from the results of the search."""

import re
from collections import Counter, defaultdict

from tests.search import functions, hunt, trial
from tests.search.ops import all_recipes
from tests.search.trial import ROUTES
from tests.search.workers import run_jobs
from tests.sources import ROOT

_PAGE = ROOT / "docs/op-support.md"
_CALLS_A_JOB = 8
_FURTHER_CASES = 16
_ROWS = {
    trial.OK: "right",
    trial.REFUSED: "refused, with the node and the way out",
    trial.FAILS_ON_EMPTY: "the consumer raises on a tensor without entries",
    trial.FAILS_ON_PADDED: "XLA rejects a size that depends on the data",
    trial.FAILS: "any other failure",
    trial.WRONG: "**wrong**",
}


def _replace(section, lines):
    """Put ``lines`` between the comments that mark ``section``."""
    pattern = rf"(<!-- {section} -->\n).*?(<!-- end -->)"
    body = "".join(f"{line}\n" for line in lines)
    text = re.sub(pattern, lambda m: m[1] + body + m[2], _PAGE.read_text("utf-8"), flags=re.DOTALL)
    _PAGE.write_text(text, "utf-8")


def _table(heading, rows):
    return [f"| {' | '.join(map(str, row))} |" for row in (heading, ["---"] * len(heading), *rows)]


def write_hunt(counts, seeds, processes):
    """``counts`` has a number for each target, kind, op and verdict."""
    totals, right = Counter(), set()
    for (target, kind, op, word), count in counts.items():
        totals[target, word] += count
        right |= {(target, op)} if kind == "op" and word == trial.OK else set()
    rows = [[text, *(f"{totals[t, word]:,}" for t in hunt.TARGETS)] for word, text in _ROWS.items()]
    total = sum(count for (_, word), count in totals.items() if word in _ROWS)
    intro = f"The seeds from {seeds.start:,} to {seeds.stop - 1:,} give {total:,} cases:"
    _replace("hunt", [intro, "", *_table(["", *hunt.TARGETS], rows)])
    write_ops(right, processes)


def write_ops(right, processes):
    """An op that has not come out ``right`` for a target gets more cases before it is "refused"."""
    jobs = [
        (target, range(_FURTHER_CASES), op)
        for target in hunt.TARGETS
        for op in all_recipes()
        if _op_word(target, op, (target, op) in right) == "refused"
    ]
    for (target, _, op), cases in zip(jobs, run_jobs(hunt.hunt, jobs, processes), strict=True):
        if any(verdict == trial.OK for *_, verdict, _ in cases):
            right.add((target, op))
    groups = defaultdict(list)
    for op in all_recipes():
        groups[
            tuple(_op_word(target, op, (target, op) in right) for target in hunt.TARGETS)
        ].append(op)
    rows = [[*words, ", ".join(ops)] for words, ops in sorted(groups.items())]
    _replace("ops", _table([*hunt.TARGETS, "ops"], rows))


def _op_word(target, op, is_right):
    legality = ROUTES[target].legality
    if legality.has(op):
        return "guarded" if op in legality.faults.by_op else "kept"
    return "lowered" if is_right else "refused"


def write_functions(processes):
    """Return a line for each call that is not right after a target."""
    count = len(functions.CASES)
    parts = [
        range(start, min(start + _CALLS_A_JOB, count)) for start in range(0, count, _CALLS_A_JOB)
    ]
    # A file of `convert` is set beside the stock converter for its format.
    sides = {target: [(target.lstrip("."), False), (target, True)] for target in hunt.TARGETS}
    runs = dict.fromkeys(side for pair in sides.values() for side in pair)
    jobs = [(target, part, ours) for target, ours in runs for part in parts]
    verdicts = defaultdict(list)
    for (target, _, ours), found in zip(
        jobs, run_jobs(hunt.try_functions, jobs, processes), strict=True
    ):
        verdicts[target, ours] += found
    rows, faults, stopped = [], [], defaultdict(list)
    for target in hunt.TARGETS:
        stock, ours = ([v.partition(":")[0] for v in verdicts[side]] for side in sides[target])
        counts = (side.count(word) for side in (stock, ours) for word in (trial.OK, trial.WRONG))
        rows.append([target, *counts])
        for case, verdict in zip(functions.CASES, verdicts[target, True], strict=True):
            if verdict != trial.OK:
                faults.append(f"{target} {case} => {verdict}")
                is_refused = verdict.startswith(trial.REFUSED)
                stopped[str(case)].append(target if is_refused else f"{target} (raises)")
    by_targets = defaultdict(list)
    for call, targets in stopped.items():
        by_targets[", ".join(targets)].append(f"`{call}`")
    heading = ["", "stock: right", "stock: silently wrong", "ours: right", "ours: silently wrong"]
    left = [[targets, ", ".join(calls)] for targets, calls in sorted(by_targets.items())]
    lines = [f"Of {count} calls:", "", *_table(heading, rows), ""]
    _replace("functions", [*lines, *_table(["refused for", "calls"], left)])
    return faults
