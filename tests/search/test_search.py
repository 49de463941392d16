"""A slice of the search. ``python -m tests.search hunt`` runs the whole."""

import functools
import os

import pytest
import tensorflow as tf

from tests.search import hunt, measure, trial
from tests.search.idiom_table import IDIOMS
from tests.search.idioms import idiom_case, is_sound
from tests.search.ops import all_recipes, dtypes_of, op_case
from tests.search.trial import ROUTES
from tests.search.workers import Journal, run_jobs
from tests.support import needs_newest, slow
from tfx_passes.lowerings.table import all_lowerings

pytestmark = needs_newest("have other faults, and crash on some of the hard inputs")
# Their rules have tests of their own, since they are random, take operands of mixed types, or run
# only in XLA or for sequences.
WITHOUT_RECIPE = {
    "BlockLSTM", "BlockLSTMV2", "CheckNumericsV2", "XlaDot", "XlaDotV2", "XlaDynamicSlice",
    "XlaDynamicUpdateSlice", "CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", "RaggedCross", "SparseCross",
    "RandomShuffle", "RandomUniformInt", "TruncatedNormal",
}  # fmt: skip


def faults_in(results):
    return [f"{seed} {text}: {v}" for seed, _, _, v, text in results if trial.is_fault(v)]


def test_every_legal_op_and_every_lowering_has_a_recipe():
    shown = {op for target in hunt.TARGETS for op in ROUTES[target].legality.shown}
    assert (shown | all_lowerings().keys()) - all_recipes().keys() == WITHOUT_RECIPE


@pytest.mark.parametrize("part", [0, *slow(range(1, 2))])
def test_seeded_cases(part):
    """In a process of their own, since XLA crashes on some padded tensors."""
    seeds = range(part * hunt.SEEDS_A_JOB, (part + 1) * hunt.SEEDS_A_JOB)
    for results in list(run_jobs(hunt.hunt, [(target, seeds) for target in hunt.TARGETS], 1)):
        assert not faults_in(results)
        assert sum(verdict == trial.OK for *_, verdict, _ in results) > len(results) / 2


def first_lowered(journal, op):
    """The verdict on the first case of ``op`` that is lowered."""
    for seed in range(0, 60, 2):
        is_complex = seed % 4 and tf.complex64 in dtypes_of(op)
        case = op_case(op, seed, tf.complex64 if is_complex else None, allows_empty=False)
        if journal.passes(f"valid {seed}", case.is_valid):
            lower = functools.partial(hunt.try_lowering, hunt.TARGETS[(len(op) + seed) % 3], case)
            verdict = journal.step(str(seed), lower, "fails: crash")
            if verdict == trial.OK or trial.is_fault(verdict):
                return verdict if verdict == trial.OK else f"{case.text}: {verdict}"
    return "no case was lowered"


@pytest.mark.parametrize("part", [0, *slow(range(1, 18))])
def test_each_lowering_has_the_values_and_gradients_of_its_op(part):
    ops = sorted(all_lowerings().keys() - WITHOUT_RECIPE)[part::18]
    verdicts = run_jobs(first_lowered, [(op,) for op in ops], 1)
    assert dict(zip(ops, verdicts, strict=True)) == dict.fromkeys(ops, trial.OK)


def test_measuring_finds_what_the_table_says():
    facts, _ = measure.measure(Journal(), "tflite", "Ceil")
    assert set(facts) == ROUTES["tflite"].legality.shown["Ceil"]
    assert f"T={tf.float32.name}" in facts and "T=float64" not in facts


def crash_once(journal, number):
    return [
        journal.step("first", lambda: os._exit(1), "crashed"),
        journal.step("next", lambda: number, None),
    ]


def test_a_crash_costs_one_step():
    assert list(run_jobs(crash_once, [(7,)], 1)) == [["crashed", 7]]


def test_every_idiom_can_be_drawn():
    cases = [idiom_case(text, shape, shape) for shape, texts in IDIOMS.items() for text in texts]
    assert [case.text for case in cases if not is_sound(case)] == []
