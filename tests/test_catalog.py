import sys
from dataclasses import dataclass
from typing import Literal

import pytest

from tfx_passes import Pass, UsageError, catalog


@dataclass(frozen=True)
class Tunable(Pass):
    name = "tunable"

    max_steps: int = 1
    rate: float | None = None
    eager: bool = False
    mode: Literal["exact", "stale"] = "exact"
    label: str = ""

    def __post_init__(self):
        if self.max_steps < 0:
            raise ValueError("max-steps cannot be negative")

    def run(self, module, context):
        context.note(self.label)


@pytest.fixture(autouse=True)
def plug_ins(tmp_path, monkeypatch):
    info = tmp_path / "extras-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extras\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        f"[tfx_passes.passes]\ntunable = {__name__}:Tunable\nmisnamed = {__name__}:Tunable\n"
        f"prune = {__name__}:Tunable\nbroken = broken_plug_in:Broken\nno-pass = json:loads\n"
    )
    (tmp_path / "broken_plug_in.py").write_text("raise RuntimeError('no luck')")
    monkeypatch.syspath_prepend(tmp_path)


def test_plug_ins_are_listed_without_being_imported():
    assert {"tunable", "broken", "inline"} <= set(catalog.pass_names())
    assert "broken_plug_in" not in sys.modules


def test_a_plug_in_cannot_replace_a_built_in_pass():
    assert catalog.find_pass("prune").__module__ == "tfx_passes.passes.cleanup.prune"


def test_options_are_typed_and_print_as_they_parse():
    spec = "tunable{max-steps=3 rate=0.5 eager=true mode=stale label=a,b=c}"
    (step,) = catalog.resolve(spec)
    assert step == Tunable(3, 0.5, True, "stale", "a,b=c")
    assert str(step) == spec


def test_lists_mix_objects_and_text():
    steps = catalog.resolve([" cse , tunable{ max_steps=2 },", Tunable(), "tunable{}"])
    assert list(map(str, steps)) == ["cse", "tunable{max-steps=2}", "tunable", "tunable"]


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("inlin", "unknown pass 'inlin'. Did you mean 'inline'"),
        ("tunable{", "cannot read the pass"),
        ("cse prune", "cannot read the pass"),
        ("tunable{rat=1}", "unknown option 'rat'. Did you mean 'rate'"),
        ("cse{x=1}", "There are none"),
        ("tunable{eager}", "needs a value"),
        ("tunable{eager=yes}", "must be true or false"),
        ("tunable{max-steps=1.5}", "must be an integer"),
        ("tunable{mode=fast}", "cannot be 'fast'"),
        ("tunable{rate=1 rate=2}", "given twice"),
        ("tunable{max-steps=-1}", "tunable: max-steps cannot be negative"),
        ([Tunable], "an instance"),
        (3, "3 is not a pass"),
        ("broken", "cannot be imported: no luck"),
        ("no-pass", "is no tfx_passes.Pass subclass"),
        ("misnamed", "must set name = 'misnamed'"),
    ],
)
def test_mistakes_are_explained(passes, message):
    with pytest.raises(UsageError, match=message):
        catalog.resolve(passes)


def test_every_built_in_pass_has_a_manual():
    for name, kind in catalog._BUILT_IN.items():
        assert kind.name == name and "->" in kind.__doc__, name
