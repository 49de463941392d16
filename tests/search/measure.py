"""Finding the forms in which a consumer computes an op rightly, for its ``measured.py``.

The op is taken on trust, so that only its known faults are worked around. A fact counts as shown
if a case that has it comes out right, and no case that has only such facts comes out wrong.
"""

import dataclasses
import importlib
from collections import Counter, defaultdict
from pathlib import Path

import tensorflow as tf

from tests.search import trial
from tests.search.ops import all_recipes, dtypes_of, op_case
from tests.search.trial import ROUTES
from tfx_passes.analysis.shapes import Shapes
from tfx_passes.backends.legality.forms import TYPE_ATTRS, form_of, read_table
from tfx_passes.backends.xla.padding import padded_form

_TRIES = 3
_USUAL_TRIES = 16  # In the op's first type.
_SEEDS = 260
_RARE_SEEDS = 1200  # The further ones count only where they have a fact that is still unshown.
_PADDED_CASES = 48
_GROUP = 12
_LEAST_GUILT = 0.35  # The share of the cases with a fact that must fail, for it to be blamed.
_USUAL_RANKS = [f"rank={rank}" for rank in range(1, 5)]
_HEAD = '''"""For each op, the forms that were shown to be right. See ``legality/forms.py``.

Written by ``python -m tests.search measure``.
"""

TABLE = """
'''


def padded_forms(module):
    shapes = Shapes(module, stable_carries=True)
    return {node: padded_form(node, shapes) for node in module.graph.nodes}


class _Evidence:
    def __init__(self, journal, target, op):
        backend = ROUTES[target]
        trusting = dataclasses.replace(
            backend.legality, tested_apart=backend.legality.tested_apart | {op}
        )
        self.backend = dataclasses.replace(backend, legality=trusting)
        self.journal, self.op = journal, op
        self.right, self.wrong = [], []  # Forms; and forms with what went wrong.
        self._tried, self._passed, self._failed = Counter(), Counter(), Counter()
        self._last_tries, self._waiting = Counter(), []

    @property
    def has_passes(self):
        return bool(self._passed)

    def has_passed(self, dtype):
        return bool(self._passed[f"main={dtype.name}"])

    def wants(self, case):
        """Whether it can teach something. A failure tells little if several facts are in doubt."""
        unproven = {fact for fact in case.facts if not self._passed[fact]}
        is_settled = all(self._tried[fact] >= _TRIES - 1 for fact in case.facts)
        is_settled &= self._tried[case.main_fact] >= (_USUAL_TRIES if case.is_usual else 0)
        if not self._passed:
            return self._tried[case.main_fact] < (4 * _TRIES if case.is_usual else 1)
        is_refuted = any(self._failed[fact] >= 2 for fact in unproven)
        is_new = any(self._tried[fact] < 2 * _TRIES for fact in unproven)
        return not is_refuted and (is_new or not is_settled) and len(unproven) <= 2 + case.is_late

    def lacks_one_fact_of(self, case):
        unproven = [
            fact for fact in case.facts if not self._passed[fact] and fact != case.main_fact
        ]
        if len(unproven) != 1 or self._failed[unproven[0]] >= 2:
            return False
        self._last_tries.update(unproven)
        return self._last_tries[unproven[0]] <= _USUAL_TRIES

    def add(self, case):
        if self.journal.passes(f"valid {case.key}", case.is_valid):
            self._tried.update(case.facts)
            self._waiting.append(case)
        if len(self._waiting) >= (_GROUP if self._passed else 4):
            self.flush()

    def flush(self):
        self._try(self._waiting)
        self._waiting = []

    def _try(self, cases):
        for case, (verdict, forms) in zip(cases, trial.try_each(self._attempt, cases), strict=True):
            forms = list(map(frozenset, forms))
            if verdict == trial.OK:
                self.right += forms
                self._passed.update(_left_as_they_were(case.facts, forms))
                continue
            if self._passed and not (forms and trial.is_fault(verdict)):
                self._tried.subtract(case.facts)  # Lowered or refused, it showed nothing.
                continue
            unproven = [fact for fact in case.facts if not self._passed[fact]]
            self._failed.update(unproven if len(unproven) == 1 and forms else [])
            if trial.is_fault(verdict) and forms:
                self.wrong.append((frozenset().union(*forms), f"{case.key} {case.text}: {verdict}"))

    def _attempt(self, cases):
        key = ",".join(case.key for case in cases)
        forms = [[] for _ in cases]

        def watch(module):
            padding = padded_forms(module) if self.backend.needs.fixed_shapes else {}
            for node in module.graph.nodes:
                if node.op == self.op and node.name.startswith("case"):
                    part = int(node.name.removeprefix("case").partition("/")[0])
                    forms[part].append(sorted(form_of(node) | padding.get(node, frozenset())))
            self.journal.step(f"forms {key}", lambda: forms, None)
            # Where the op is gone, its lowering is all that the consumer would be tried on.
            return None if all(forms) else [None if own else "lowered" for own in forms]

        verdicts = self.journal.step(
            key,
            lambda: trial.try_together(self.backend, cases, watch=watch),
            trial.crashed(self.backend, cases),
        )
        forms = self.journal.step(f"forms {key}", lambda: forms, None)
        return [verdict and (verdict, own) for verdict, own in zip(verdicts, forms, strict=True)]

    def shown(self):
        """The facts; and for each that was taken out although some right case has it, why."""
        facts, doubts = set().union(*self.right), []
        while failing := [(form, text) for form, text in self.wrong if form <= facts]:
            # What is wrong without padding comes first; the rest is the padding's fault.
            failing = [f for f in failing if not _padding(f[0])] or [
                (_padding(f), t) for f, t in failing
            ]
            failures = Counter(fact for form, _ in failing for fact in form)
            passes = Counter(fact for form in self.right if form <= facts for fact in form)
            guilt = {fact: count / (count + passes[fact] + 0.5) for fact, count in failures.items()}
            fact = max(filter(_can_be_the_cause, guilt), key=lambda f: (guilt[f], f), default=None)
            if fact is None or (guilt[fact] < _LEAST_GUILT and not _padding([fact])):
                # Nothing explains it, so it may be the values: the type goes, or else the op.
                typed = (f for key in TYPE_ATTRS for f in failing[0][0] if f.startswith(f"{key}="))
                fact = next(typed, None)
            text = next(text for form, text in failing if fact is None or fact in form)
            doubts.append(
                f"not {fact or 'at all'} ({failures[fact]} wrong, {passes[fact]} right): {text}"
            )
            facts -= _with_higher_ranks(fact, facts) if fact else facts
        return sorted(facts), doubts


def _left_as_they_were(facts, forms):
    """A workaround may change an attribute, and then the case has not shown its first value."""
    kept = frozenset().union(*forms)
    changeable = ("ellipsis_mask=", "padding=", "strides=")
    return [fact for fact in facts if fact in kept or not fact.startswith(changeable)]


def _padding(form):
    return {fact for fact in form if fact.startswith("padded=")}


def _can_be_the_cause(fact):
    return fact not in _USUAL_RANKS


def _with_higher_ranks(fact, facts):
    is_high = fact.startswith("rank=") and fact > max(_USUAL_RANKS)
    return {f for f in facts if f == fact or (is_high and f.startswith("rank=") and f > fact)}


def _case(op, seed, dtype, padded=False):
    case = op_case(op, seed, dtype, padded, allows_empty=False)
    case.key, case.main_fact = f"{seed} {dtype.name}", f"main={dtype.name}"
    case.facts.add(case.main_fact)
    return case


def measure(journal, target, op):
    """The facts that were shown, and the doubts."""
    evidence, dtypes = _Evidence(journal, target, op), dtypes_of(op)
    if not evidence.backend.needs.fixed_shapes:  # All but XLA reject these in any op.
        dtypes = [d for d in dtypes if d not in (tf.bfloat16, tf.complex128)]
    for seed in range(_SEEDS):
        if seed in (_SEEDS // 4, _SEEDS // 2):
            evidence.flush()
            dtypes = sorted(dtypes, key=lambda dtype: not evidence.has_passed(dtype))
        # Odd seeds go through the ranks in the first type, and even ones through the types.
        dtype = dtypes[0 if seed % 2 or seed < 8 else seed // 2 % len(dtypes)]
        case = _case(op, seed, dtype)
        case.is_usual, case.is_late = dtype == dtypes[0], seed > _SEEDS // 2
        if evidence.wants(case):
            evidence.add(case)
        elif seed > 40 + 4 * len(dtypes) and not evidence.has_passes:
            break
    evidence.flush()
    for seed in range(_SEEDS * 2, _RARE_SEEDS) if evidence.has_passes else ():
        case = _case(op, seed, dtypes[0 if seed % 2 else seed // 2 % len(dtypes)])
        if evidence.lacks_one_fact_of(case):
            evidence.add(case)
    evidence.flush()
    may_pad = evidence.backend.legality.takes(op, "padded=first")
    if evidence.right and evidence.backend.needs.fixed_shapes and may_pad:
        for seed in range(_SEEDS, _SEEDS + 2 * _PADDED_CASES, 2):
            evidence.add(_case(op, seed, dtypes[0], padded=True))
        evidence.flush()
    return evidence.shown()


def _package(target):
    route = ROUTES[target]
    return f"tfx_passes.backends.{route.name}{'.file' if route.write else ''}"


def ops_to_measure(target):
    """A writer has only the ops that it has emitters for."""
    if not ROUTES[target].write:
        return list(all_recipes())
    emitters = importlib.import_module(f"{_package(target)}.emitters").EMITTERS
    return [op for op in all_recipes() if op in emitters.by_op or op == "StopGradient"]


def update_table(target, rows):
    """Put ``rows``, the facts of some ops, in the backend's table."""
    file = Path(importlib.import_module(f"{_package(target)}.measured").__file__)
    table = read_table(file.read_text().split('"""')[-2]) | rows
    lines, alike = [], defaultdict(list)
    for op, facts in sorted(table.items()):
        alike[frozenset(facts)].append(op)
    for facts, ops in alike.items():
        groups = defaultdict(list)
        for key, _, value in (fact.partition("=") for fact in sorted(facts)):
            groups[key].append(value)
        words = [f"{key}={','.join(values)}" for key, values in groups.items()]
        lines += [" ".join([",".join(ops), *words])] * bool(facts)
    file.write_text(_HEAD + "".join(f"{line}\n" for line in lines) + '"""\n')
