"""Random nests of loops, branches, lists and variables through passes in any order.

`python -m tests.controlflow.optimize.test_random_programs FIRST LAST` tries more seeds.
"""

import random
import sys

import pytest
import tensorflow as tf

from tests.controlflow.optimize.programs import State, program
from tests.support import f32, i32, normal, slow
from tfx_passes import catalog
from tfx_passes.testing import check

OPTIONS = {
    "add-train-step": "{of=y}",
    "cut": "{outputs=y}",
    "differentiate": "{of=y wrt=x}",
    "downgrade": "{to=2.8}",
    "expose": "{tensor=y}",
    "rename": "{x=y}",
    "set-input-shapes": "{x=3}",
    "unroll-loops": "{factor=2 full=3}",
}
LEFT_OUT = {
    "compile-loops",  # It asks for a function that XLA takes.
    "quantize-int8",  # It needs signatures and inputs.
    "freeze",  # It takes away the gradients of variables, on purpose.
}
PASSES = [name + OPTIONS.get(name, "") for name in catalog.pass_names() if name not in LEFT_OUT]
HANDS = 4  # So many seeds in a row use each pass once.
CALLS = [(normal(3), normal(rows, 3), n) for rows, n in [(0, 2), (1, 0), (9, 10)]]


def compare(rng, depth, passes, **options):
    run = program(rng, State(), depth)
    function = tf.function(lambda h, x, n: run(h, -h, x, n), autograph=False)
    options |= {"signature": [f32(3), f32(None, 3), i32()], "rtol": 1e-3, "atol": 1e-4}
    check(passes, function, *CALLS, gradients=True, **options)


@pytest.mark.parametrize("seed", range(2))
def test_target_tf_keeps_values_state_and_gradients(seed):
    compare(random.Random(seed), 1, None, target="tf")


@pytest.mark.parametrize("seed", [*range(HANDS), *slow(range(HANDS, 3 * HANDS))])
def test_every_pass_does_in_any_order(seed):
    deck = random.Random(seed // HANDS).sample(PASSES, len(PASSES))
    compare(random.Random(seed), 1 + (seed % 8 == 7), deck[seed % HANDS :: HANDS], settles=False)


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[2])):
        for test in (
            test_target_tf_keeps_values_state_and_gradients,
            test_every_pass_does_in_any_order,
        ):
            print(number, test.__name__, flush=True)
            test(number)
