import gc

import pytest
import tensorflow as tf

from tests.ir.graphs import find, finish, live, start
from tfx_passes import InvalidGraphError, ModelError, Pass, RefusedError, UsageError
from tfx_passes.backends import BACKENDS
from tfx_passes.manager import PassManager
from tfx_passes.rewriting.options import Options


@pytest.fixture
def module():
    builder, x = start(x=[2])
    return live(finish(builder, builder.op("Mul", builder.op("Sin", x), builder.op("Sin", x))))


class Breaks(Pass):
    """It does not even own up to a change."""

    name = "breaks"

    def run(self, module, context):
        find(module, "Mul").attrs["T"] = tf.int32


def names(report):
    return [entry.name for entry in report.passes]


def test_passes_run_before_the_target(module):
    default = BACKENDS["tf"].pipeline(is_live=True)
    assert names(PassManager(Options()).run(module)) == default
    assert names(PassManager(Options("inline", "tf")).run(module)) == ["inline", *default]
    assert names(PassManager(Options("inline")).run(module)) == ["inline"]
    assert names(PassManager(Options([])).run(module)) == []


def test_report_counts_nodes_and_changes(module):
    report = PassManager(Options("cse,cse")).run(module)
    assert [entry.changes for entry in report.passes] == [{"nodes merged": 1}, {}]
    assert (report.nodes_before, report.nodes_after) == (3, 2)
    assert report.passes[0].seconds > 0 and gc.isenabled()


def test_context_carries_the_settings_and_takes_notes(module):
    class Talks(Pass):
        name = "talks"

        def run(self, module, context):
            context.note(f"{context.target} {context.capacity}")
            context.changed("nothing", 0)
            for _ in range(2):
                context.declined(find(module, "Mul"), "no reason")

    entry = PassManager(Options([Talks()], "tf", 7)).run(module).passes[0]
    assert (entry.notes, entry.changed) == (["tf 7"], False)
    assert list(map(str, entry.declined)) == ["'Mul' in 'f': no reason"]


@pytest.mark.parametrize(("verify_each", "message"), [(False, "a pass"), (True, "breaks")])
def test_a_broken_graph_never_gets_out(module, verify_each, message):
    with pytest.raises(InvalidGraphError, match=f"{message} broke the graph"):
        PassManager(Options([Breaks()], verify=verify_each)).run(module)


def test_a_broken_input_is_not_blamed_on_a_pass(module):
    Breaks().run(module, None)
    with pytest.raises(ModelError, match="the model is not valid"):
        PassManager(Options("cse")).run(module)


def test_runaway_recursion_is_a_refusal(module):
    class Deep(Pass):
        name = "deep"

        def run(self, module, context):
            self.run(module, context)

    with pytest.raises(RefusedError, match="nest too deeply"):
        PassManager(Options([Deep()])).run(module)


def test_dumps(module, tmp_path):
    PassManager(Options("inline,cse", dump_dir=tmp_path / "some", dump_passes="cse")).run(module)
    dumps = {path.name: path.read_text().count("Sin(") for path in (tmp_path / "some").iterdir()}
    assert dumps == {"02-cse.before.txt": 2, "02-cse.after.txt": 1}
    PassManager(Options("inline,cse", dump_dir=tmp_path / "all")).run(module)
    assert len(list((tmp_path / "all").iterdir())) == 4
    with pytest.raises(UsageError, match="cannot dump to"):
        PassManager(Options("cse", dump_dir=tmp_path / "some/02-cse.after.txt")).run(module)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "tflight"}, "Did you mean 'tflite'"),
        ({"passes": "cse", "dump_passes": ["inline"]}, "cannot dump 'inline'"),
        *(({"capacity": bad}, "capacity must be") for bad in (0, 2**31, 1.5, True, "3")),
    ],
)
def test_arguments_are_checked_up_front(arguments, message):
    with pytest.raises(UsageError, match=message):
        PassManager(Options(**arguments))
