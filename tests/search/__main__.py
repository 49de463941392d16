"""Search for programs on which a target's result differs from TensorFlow's.

hunt      try seeded cases, print each fault, and exit with 1 if there is one
measure   find the forms that each consumer gets right, and write them to its measured.py
functions call the common functions with and without each target, for docs/op-support.md
gradients check each op's gradient, and exit with 1 for a fault that gradients/limits.py lacks
"""

import argparse
import os
import sys
from collections import Counter

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from gradients.limits import ABSENT, DEPARTURES, is_listed
from tests.search import gradients, hunt, measure, page, trial
from tests.search.calls_without_recipe import CALLS
from tests.search.ops import all_recipes
from tests.search.workers import run_jobs


def _hunt(options):
    first, last = options.first, options.first + options.cases // len(options.targets)
    starts = range(first, last, hunt.SEEDS_A_JOB)
    jobs = [
        (target, range(start, min(start + hunt.SEEDS_A_JOB, last)), op, options.lowerings)
        for op in options.ops or [None]
        for start in starts
        for target in options.targets
    ]
    counts = Counter()
    for job, results in zip(jobs, run_jobs(hunt.hunt, jobs, options.processes), strict=True):
        for seed, kind, op, verdict, text in results:
            word = verdict.partition(":")[0]
            counts[job[0], kind, op, word] += 1
            if trial.is_fault(verdict) or (
                options.verbose and word not in (trial.OK, hunt.INVALID)
            ):
                print(f"{job[0]} {kind} {seed} {text} => {verdict}", flush=True)
    words = Counter()
    for (*_, word), count in counts.items():
        words[word] += count
    print(", ".join(f"{count} {word}" for word, count in words.most_common()))
    if options.page:
        page.write_hunt(counts, range(first, last), options.processes)
    return bool(words[trial.WRONG] + words[trial.FAILS])


def _measure(options):
    for target in options.targets:
        ops, rows = options.ops or measure.ops_to_measure(target), {}
        jobs = [(target, op) for op in ops]
        for op, (facts, doubts) in zip(
            ops, run_jobs(measure.measure, jobs, options.processes), strict=True
        ):
            rows[op] = facts
            for doubt in doubts:
                print(f"{target} {op}: {doubt}", flush=True)
        measure.update_table(target, rows)


def _functions(options):
    print(*page.write_functions(options.processes), sep="\n")


def _gradients(options):
    ops = [op for op in options.ops or [*all_recipes(), *CALLS] if not is_listed(op, ABSENT)]
    verdicts = run_jobs(gradients.verdict_on, [(op,) for op in ops], options.processes)
    counts = Counter()
    for op, verdict in zip(ops, verdicts, strict=True):
        if verdict in (None, "ok"):
            counts[verdict or "have nothing to compare"] += 1
        elif is_listed(op, DEPARTURES):
            counts["depart as listed"] += 1
        else:
            counts["faulty"] += 1
            print(verdict, flush=True)
    print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
    return bool(counts["faulty"])


def main():
    def names(text):
        return text.split(",")

    parser = argparse.ArgumentParser(
        "python -m tests.search", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = {
        "hunt": _hunt,
        "measure": _measure,
        "functions": _functions,
        "gradients": _gradients,
    }
    parser.add_argument("command", choices=commands)
    parser.add_argument("--targets", type=names, default=hunt.TARGETS, help="as in tflite,onnx")
    parser.add_argument("--ops", type=names, help="only these ops, as in Add,Sub")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--cases", type=int, default=24_000, help="for all targets together")
    parser.add_argument("--lowerings", action="store_true", help="check the --ops' gradients")
    parser.add_argument("--verbose", action="store_true", help="print refusals too")
    parser.add_argument("--page", action="store_true", help="write docs/op-support.md")
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    return commands[options.command](options)


if __name__ == "__main__":
    sys.exit(main())
