import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.sources import ROOT
from tests.support import f32, normal, save, saved_ops
from tfx_passes import catalog
from tfx_passes.backends import BACKENDS
from tfx_passes.cli import arguments, manual


def test_transform_writes_the_model_the_report_and_the_dumps(cli, model):
    status, out, err = cli(
        "transform", "--target", "frozen", model, "new/out", "--check", "--verify",
        "--report=report.json", "--dump-dir=dumps", "--dump-passes=freeze",
    )  # fmt: skip
    assert (status, err) == (0, "")
    assert "check: in TensorFlow, 1 output agrees" in out
    assert out.endswith("wrote new/out\n")
    assert "VarHandleOp" not in saved_ops("new/out")
    report = json.loads(Path("report.json").read_text())
    assert (report["target"], len(report["checks"])) == ("frozen", 1)
    assert "ReadVariableOp" in min(Path("dumps").glob("*-freeze.before.txt")).read_text()
    assert all("freeze" in file.name for file in Path("dumps").iterdir())
    assert sorted(path.name for path in Path().iterdir()) == ["dumps", "new", "report.json"]


@pytest.mark.parametrize(
    ("flags", "passes"),
    [
        (["--passes="], []),
        (
            ["--passes=inline{force=true},cse", "--passes=prune"],
            ["inline{force=true}", "cse", "prune"],
        ),
        ([], list(BACKENDS["tf"].passes)),
    ],
)
def test_the_passes_that_run(cli, model, flags, passes):
    assert cli("transform", model, "out", "--quiet", "--report=r.json", *flags) == (0, "", "")
    assert [entry["name"] for entry in json.loads(Path("r.json").read_text())["passes"]] == passes


def test_a_frozen_graph_def_computes_the_same(cli, model):
    status, out, _ = cli("transform", model, "out", "--target=frozen", "--graph-def=frozen.pb")
    assert status == 0
    feed, fetch = re.findall(r"[\w/]+:\d+", out.partition("graph-def")[2])
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.GraphDef.FromString(Path("frozen.pb").read_bytes())
        tf.graph_util.import_graph_def(graph, name="")
        y = session.run(fetch, {feed: normal(2, 3)})
    np.testing.assert_allclose(y, np.tanh(normal(2, 3) @ normal(3, 5000)), atol=1e-5)


def test_quiet_still_says_what_the_check_left_out(cli):
    save("in", lambda x: {"y": x, "noise": tf.random.normal([9])}, x=f32(2))
    status, out, err = cli("transform", "in", "out", "--check", "--quiet")
    assert (status, out) == (0, "")
    assert "not compared: output 'noise'" in err


def test_compare_shows_each_output_and_fails_on_a_difference(cli):
    save("a", lambda x: {"p": x, "q": x}, x=f32(None))
    save("b", lambda x: {"p": x, "q": tf.minimum(x, 99.75)}, x=f32(None))
    assert cli("compare", "a", "b").status == 0
    np.savez("small.npz", x=[1.0])
    np.savez("large.npz", x=[1.0, 100.0])
    inputs = ("--inputs=small.npz", "--inputs=large.npz")
    status, out, err = cli("compare", "a", "b", *inputs)
    assert status == 1
    assert re.search(r"'p' +0 +ok", out)
    assert re.search(r"'q' +0.25 +DIFFERENT", out)
    assert "at [1] it is 99.75, not 100, on 'large.npz'" in err
    assert cli("compare", "a", "b", *inputs, "--tolerance=0.01", "--quiet") == (0, "", "")


def test_inspect_writes_nothing(cli, model):
    status, out, _ = cli("inspect", model, "--target=frozen")
    assert status == 0
    assert "the pass freeze helps" in out
    assert not list(Path().iterdir())


def test_passes_lists_every_pass_and_target(cli):
    names = re.findall(r"^  (\S+)  +\S", cli("passes").out, re.MULTILINE)
    assert names == [*catalog.pass_names(), *BACKENDS]


def test_passes_describes_one_with_its_options(cli):
    out = cli("passes", "inline").out
    assert catalog.find_pass("inline").__doc__.splitlines()[0] in out
    assert re.search(r"force +true or false +false", out)
    assert "  freeze\n" in cli("passes", "frozen").out


def test_the_reference_page_is_current():
    page = (ROOT / "docs" / "passes.md").read_text(encoding="utf-8")
    assert page == manual.markdown(), "run ./dev docs"


@pytest.mark.parametrize("name", arguments.COMMANDS)
def test_help_and_the_docs_have_every_flag(cli, name):
    assert name in cli("--help").out
    text, page = cli(name, "--help").out, (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    assert text == cli("help", name).out
    for flag in arguments.COMMANDS[name].flags:
        assert f"  --{flag}" in text
        assert f"`--{flag}" in page


def test_help_names_the_real_targets():
    listed = re.findall(r"\w+", arguments.FLAGS["target"].help.partition(":")[2])
    assert set(listed) - {"or"} == set(BACKENDS)


def test_skip_leaves_a_pass_of_the_target_out(cli, model):
    assert cli("transform", model, "out", "--skip=cse,prune", "--report=r.json").status == 0
    names = {entry["name"] for entry in json.loads(Path("r.json").read_text())["passes"]}
    assert "fold-constants" in names
    assert not names & {"cse", "prune"}
    status, _, err = cli("transform", model, "other", "--skip=prun")
    assert status == 2
    assert "Did you mean 'prune'" in err


def test_a_page_comes_from_a_run_a_report_or_a_model(cli, model):
    cli("transform", model, "out", "--target=frozen", "--report=r.json", "--html=run.html")
    assert cli("inspect", "r.json", "--html=report.html").out == "wrote report.html\n"
    assert cli("inspect", model, "--html=model.html").status == 0
    for name in ("run", "report", "model"):
        assert "serving_default" in Path(f"{name}.html").read_text(encoding="utf-8")
    assert "lies inside the input" in cli("inspect", model, f"--html={model}/page.html").err
    assert cli("inspect", "r.json", "--html=x.html", "--target=xla").status == 2


def test_compare_layers_shows_the_tensors_inside(cli, model):
    cli("transform", model, "out", "--passes=quantize-weights")
    status, out, _ = cli("compare", model, "out", "--layers")
    assert status == 1
    assert "MatMul" in out


def test_check_gradients_passes_a_sound_model_and_names_a_faulty_op(cli, model):
    assert cli("check-gradients", model).status == 0
    faulty = save("faulty", lambda x: {"y": tf.linalg.lu(x).lu}, x=f32(3, 3))
    status, out, err = cli("check-gradients", faulty)
    assert (status, "Lu" in out, err.count("\n")) == (1, True, 1)


def test_compare_times_each_call_in_both_models(cli, model):
    np.savez("call.npz", x=normal(2, 3))
    status, out, _ = cli("compare", model, model, "--time", "--inputs=call.npz")
    assert status == 0
    assert re.search(r"call\.npz.* [\d.]+ ms +[\d.]+ ms +\d+\.\d\d\n", out)
