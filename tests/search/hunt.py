"""Which case a seed stands for, and what a target makes of it."""

import functools
import random

from tests.search import functions, regions, sequences, slopes, trial
from tests.search.chains import draw_chain
from tests.search.idioms import draw_idiom
from tests.search.ops import all_recipes, op_case
from tests.search.trial import ROUTES
from tfx_passes.backends import BACKENDS
from tfx_passes.lowerings.table import all_lowerings

TARGETS = [name for name, backend in ROUTES.items() if backend.legality]
SEEDS_A_JOB = 24
_GROUP = 8  # Cases in one model.
# How many of every 24 seeds go to each kind of case.
_KINDS = {"op": 14, "chain": 4, "idiom": 2, "region": 2, "lowering": 2}
INVALID = "invalid"  # TensorFlow itself rejects the case.


@functools.cache
def ops_of(target, kind):
    """The ops that the target may take, or that it may lower."""
    legality = ROUTES[target].legality
    known = {*all_lowerings(), *legality.faults.by_op}
    if kind == "op":
        known |= legality.shown.keys()
    return sorted(known & all_recipes().keys())


def kind_of(seed):
    return [kind for kind, count in _KINDS.items() for _ in range(count)][seed % SEEDS_A_JOB]


def case_of(target, seed, op=None):
    kind, rng = "op" if op else kind_of(seed), random.Random(f"{target} {seed}")
    is_padded = ROUTES[target].needs.fixed_shapes and rng.random() < 0.25
    if kind == "chain":
        return draw_chain(seed).case()
    if kind == "idiom":
        return draw_idiom(seed)
    if kind == "region":
        draws = [
            regions.moved_carries,
            regions.repeated_results,
            regions.growing_prefix,
            regions.by_counter,
            sequences.recurrent,
            sequences.read_while_written,
            sequences.appending,
        ]
        weights = (
            [1, 1, 6, 2, 1, 1, 1] if ROUTES[target].needs.fixed_shapes else [3, 2, 2, 1, 2, 1, 1]
        )
        return rng.choices(draws, weights)[0](seed)
    op = op or rng.choice(ops_of(target, kind))
    is_counted = ROUTES[target].needs.fixed_shapes and kind == "op" and rng.random() < 0.15
    return op_case(op, seed, padded=is_padded and kind == "op", counted=is_counted)


def hunt(journal, target, seeds, op=None, only_lowering=False):
    """For each seed: itself, its kind, its op if it has one, its verdict and its text."""
    cases, verdicts, kinds = {}, {}, {}
    for seed in seeds:
        kinds[seed] = "lowering" if only_lowering else "op" if op else kind_of(seed)
        case = cases[seed] = case_of(target, seed, op)
        case.key = str(seed)
        if not journal.passes(f"valid {seed}", case.is_valid):
            verdicts[seed] = INVALID
        elif kinds[seed] == "lowering":
            verdicts[seed] = journal.step(
                str(seed), functools.partial(try_lowering, target, case), "fails: crash"
            )

    attempt = functools.partial(_attempt, journal, target)
    pending = [seed for seed in seeds if seed not in verdicts]
    # Empty tensors make the consumers raise, without saying for which case.
    groups = [[seed] for seed in pending if cases[seed].has_empty]
    pending = [seed for seed in pending if not cases[seed].has_empty]
    groups += [pending[start : start + _GROUP] for start in range(0, len(pending), _GROUP)]
    for group in groups:
        verdicts.update(
            zip(group, trial.try_each(attempt, [cases[seed] for seed in group]), strict=True)
        )
    return [(seed, kinds[seed], cases[seed].op, verdicts[seed], cases[seed].text) for seed in seeds]


def try_lowering(target, case):
    """As the target lowers it, or else by the op's general rule."""
    verdict = slopes.compare(case, target=target) if target in BACKENDS else None
    if verdict is None and case.op in all_lowerings():
        verdict = slopes.compare(case, passes=f"lower-ops{{ops={case.op}}}")
    return verdict or INVALID


def try_functions(journal, target, numbers, transforms):
    """The verdicts on some of the calls in ``functions``."""
    cases = [functions.CASES[number].case() for number in numbers]
    for number, case in zip(numbers, cases, strict=True):
        case.key = str(number)
        assert case.is_valid(), case.text
    return trial.try_each(
        functools.partial(_attempt, journal, target, transforms=transforms), cases
    )


def _attempt(journal, target, cases, transforms=True):
    together = functools.partial(trial.try_together, ROUTES[target], cases, transforms)
    key = ",".join(case.key for case in cases)
    return journal.step(key, together, trial.crashed(ROUTES[target], cases))
