from tests import mutants


def test_a_sample_is_accepted_or_refused_in_one_line(tmp_path):
    originals = mutants.write_originals(tmp_path)
    outcomes = {mutants.outcome(seed, originals) for seed in range(150)}
    assert {"accepted", "ModelError"} <= outcomes
