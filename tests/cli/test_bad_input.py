import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tfx_passes.cli import jobs


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(cli, line, status, message):
    before = snapshot()
    result = cli(*shlex.split(line))
    assert (result.status, result.out) == (status, "")
    assert result.err.startswith("tfx-passes: ")
    assert result.err[:-1].isprintable()
    assert message in result.err
    assert "unexpected" not in result.err
    assert snapshot() == before


@pytest.fixture(autouse=True)
def files(cli, model):
    shutil.copytree(model, "in")
    Path("empty").mkdir()
    Path("text.npz").write_text("1, 2, 3")
    np.savez("empty.npz")
    Path("alias").symlink_to("in")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "give a command"),
        ("transfrom in out", "Did you mean 'transform'?"),
        ("nothing --help", "unknown command 'nothing'"),
        ("transform in", "takes IN OUT"),
        ("transform in ''", "takes IN OUT"),
        ("passes a b", "takes [NAME]"),
        ("transform in out --targte=tf", "Did you mean '--target'"),
        ("compare in in --check", "compare has no flag '--check'"),
        ("transform in out --target", "Missing value"),
        ("transform in out --target=lite", "unknown target 'lite'"),
        ("inspect in --target=lite", "unknown target 'lite'"),
        ("transform in out --capacity=many", "--capacity=many"),
        ("transform in out --capacity=0", "positive"),
        ("transform in out --passes=prun", "Did you mean 'prune'"),
        ("transform in out --passes=inline{fast=true}", "unknown option 'fast'"),
        ("transform in out --passes=inline{force", "cannot read the pass"),
        ("passes prun", "Did you mean 'prune'"),
        ("transform in empty", "already exists"),
        ("transform in in/out", "inside the input"),
        ("transform in alias/out", "inside the input"),
        ("transform in out --report=in/saved_model.pb", "inside the input"),
        ("transform in out --report=out/report.json", "inside the output"),
        ("transform in out --report=empty", "not a plain file"),
        ("transform in out --dump-dir=alias/dumps", "inside the input"),
        ("transform in out --graph-def=text.npz", "already exists"),
        ("transform in out --dump-passes=prune", "--dump-dir"),
        ("transform in out --inputs=empty.npz", "add --check"),
        ("transform in out --check --inputs=text.npz", "not a whole .npz"),
        ("compare in in --inputs=missing.npz", "No such file"),
        ("compare in in --inputs=empty", "cannot read the inputs"),
        ("compare in in --tolerance=nan", "tolerance"),
        ("transform in out '--capacity=\x1b[2J\n'", "\\x1b[2J"),
    ],
)
def test_bad_usage(cli, line, message):
    assert_refused(cli, line, 2, message)


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def rename_op(file):
    """Its declaration comes first in the file, and keeps the old name."""
    before, declared, after = file.read_bytes().partition(b"Tanh")
    file.write_bytes(before + declared + after.replace(b"Tanh", b"Huh_"))


DAMAGE = {
    "missing": (shutil.rmtree, "", "does not exist"),
    "no model": (Path.unlink, "saved_model.pb", "is not a SavedModel"),
    "cut graph": (cut, "saved_model.pb", "truncated"),
    "cut weights": (cut, "variables/variables.data-00000-of-00001", "checkpoint"),
    "cut index": (cut, "variables/variables.index", "checkpoint"),
    "unregistered op": (rename_op, "saved_model.pb", "'Huh_' is not registered"),
}


@pytest.mark.parametrize("line", ["transform bad out --report=r", "inspect bad", "compare in bad"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_bad_models(cli, line, kind):
    damage, file, message = DAMAGE[kind]
    damage(shutil.copytree("in", Path("bad")) / file)
    assert_refused(cli, line, 1, message)


def test_a_library_that_is_none(cli):
    assert_refused(
        cli, "inspect in --load-library=text.npz", 2, "cannot load the library 'text.npz'"
    )


def test_an_output_under_a_file(cli):
    assert_refused(cli, "transform in text.npz/out", 1, "cannot write 'text.npz/out'")


def test_a_bug_gets_one_line_and_a_traceback_on_request(cli, monkeypatch):
    monkeypatch.setattr(jobs, "describe_model", lambda *_: {}["key"])
    line = "tfx-passes: unexpected KeyError: 'key'; --debug shows the traceback\n"
    assert cli("inspect", "in") == (1, "", line)
    assert cli("inspect", "in", "--debug").err.startswith("Traceback")
