import json
import re
from html.parser import HTMLParser

import pytest
import tensorflow as tf

from tests.controlflow.v1.support import v1_graph
from tests.support import f32, save
from tfx_passes import UsageError
from tfx_passes.backends import BACKENDS
from tfx_passes.formats.graph_def.model import GraphDefModel
from tfx_passes.ir import Builder, Function, Module
from tfx_passes.manager import PassManager
from tfx_passes.pages.model_page import model_page
from tfx_passes.pages.outline import outline_of
from tfx_passes.pages.report_page import report_page, stored_report_page
from tfx_passes.rewriting.options import Options

HOSTILE = "</code></title><script>alert(1)</script><img src=x onerror='\"&amp;'>"
STORED = {
    "format_version": 1,
    "target": "tflite",
    "passes": [
        {
            "name": "inline{force=true}",
            "changes": {"calls inlined": 3},
            "declined": [
                {"node": f"node_{n}", "function": "graph", "reason": f"reason {n % 2}"}
                for n in range(300)
            ],
            "notes": ["a note"],
            "seconds": 0.25,
        }
    ],
    "nodes_before": 51,
    "nodes_after": 62,
    "checks": ["a check"],
}


class Page(HTMLParser):
    """The text of each section, and how many foldable parts are around each piece of text."""

    def __init__(self, source):
        super().__init__()
        self.sections, self.depths, self._open, self._section = {}, {}, [], "top"
        self.feed(source)
        assert not self._open
        self.text = "".join(self.sections.values())

    def handle_starttag(self, name, attributes):
        attributes = dict(attributes)
        assert name not in ("script", "img", "link", "iframe")
        assert attributes.get("href", "#").startswith("#")
        self._section = attributes.get("id", self._section)
        self._open += [name] * (name != "meta")

    def handle_endtag(self, name):
        assert self._open.pop() == name

    def handle_data(self, text):
        if "style" in self._open:
            assert "url(" not in text
        else:
            self.sections[self._section] = self.sections.get(self._section, "") + text
            self.depths[text] = self._open.count("details") - self._open.count("summary")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    weight = tf.Variable(2.0)

    def inner(h):
        return [tf.cond(h[0] > 0, lambda: h * weight, lambda: -h, name="choice")]

    def outer(h):
        return tf.while_loop(lambda h: h[0] < 5, inner, [h], name="inner")

    def run(x):
        (y,) = tf.while_loop(lambda h: h[0] < 9, outer, [x], name="outer")
        return {HOSTILE: tf.as_string(y)}

    return save(tmp_path_factory.mktemp("pages") / "<b>model", run, [weight], x=f32(None))


def test_a_model_shows_signatures_blockers_and_nested_loops(model):
    page = Page(model_page(model))
    assert f"inputxfloat32[?]output{HOSTILE}string[?]" in page.sections["signatures"]
    assert "<b>model" in page.sections["top"]
    blockers = page.sections["blockers"]
    assert all(f"{name}: " in blockers for name in BACKENDS)
    assert "the pass freeze helps" in blockers
    assert "no pass helps AsString 1" in blockers
    outer, inner, choice = (page.depths[n] for n in ("outer", "outer/inner", "outer/inner/choice"))
    assert (inner, choice) == (outer + 1, outer + 2)
    counts = [int(count) for count in re.findall(r"(?<![V\d])\d+", page.sections["ops"])]
    assert counts == sorted(counts, reverse=True) and counts[0] > counts[-1]


def test_passes_are_shown_before_and_after(model):
    page = Page(model_page(model, PassManager(Options(target="frozen"))))
    before, after = page.sections["blockers"].split("After")
    assert "frozen: nothing known" in after
    assert "frozen: nothing known" not in before
    assert "ReadVariableOp10" in page.sections["ops"]
    assert "variables frozen: 1" in page.sections["passes"]
    assert (
        "AsString"
        in Page(model_page(model, PassManager(Options(target="xla")))).sections["still-in-the-way"]
    )


def test_a_stored_report_without_outlines_opens_whole(tmp_path):
    (tmp_path / "report.json").write_text(json.dumps(STORED))
    text = Page(stored_report_page(tmp_path / "report.json")).text
    expected = ["tflite", "inline{force=true}", "calls inlined: 3", "reason 1", "a note", "0.25 s"]
    for part in (*expected, "51 nodes before, 62 after", "a check"):
        assert part in text
    assert all(f"node_{n} in graph" in text for n in range(300))


def test_every_string_of_a_report_stays_text():
    def poison(item):
        if isinstance(item, dict):
            return {key: poison(value) for key, value in item.items()}
        if isinstance(item, list):
            return list(map(poison, item))
        return f"{HOSTILE}\ud800\u202e" if isinstance(item, str) else item

    group = {"what": "", "remedy": "r", "ops": {HOSTILE: 1}, "examples": [["", ""]]}
    outline = outline_of(nested(2), []) | {"blockers": {HOSTILE: [group]}, "ops": {HOSTILE: 1}}
    source = report_page(poison(STORED | {"before": outline, "after": outline}), HOSTILE)
    assert f"{HOSTILE}\\ud800\\u202e" in Page(source.encode().decode()).sections["passes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(STORED)[:-9], "not a whole report"),
        ("[]", "not a whole report"),
        ("[" * 100_000, "not a whole report"),
        (json.dumps(STORED | {"passes": [3]}), "not a whole report"),
        (json.dumps(STORED | {"nodes_after": "<b>"}), "not a whole report"),
        (json.dumps(STORED | {"format_version": 2}), "format 2"),
    ],
    ids=range(6),
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "report.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        stored_report_page(tmp_path / "report.json")


def nested(depth):
    """Branches inside each other, with one function for both sides."""
    function = None
    for level in range(depth + 1):
        inner, function = function, Function(f"level_{level}")
        flag = function.add_param("flag", tf.bool, tf.TensorShape([]))
        result = Builder(function).branch(flag, inner, inner, [flag]).output if inner else flag
        function.exit.add_input(result)
    return Module(function, is_live=True)


def test_a_deep_model_gives_a_short_and_shallow_page():
    outline = outline_of(nested(3000), BACKENDS.values())
    source = report_page(STORED | {"before": outline, "after": outline}, "deep")
    page = Page(source)
    assert "at depth 499" in page.text
    assert "and 2,500 more" in page.text
    assert max(page.depths.values()) < 20
    assert len(source) < 300_000


def test_tf1_loops_nest_by_their_frames():
    def count(name, body):
        return tf.while_loop(lambda i: i < 3, lambda i: [body(i)], [0], name=name)[0]

    with v1_graph() as graph:
        total = count("a", lambda i: i + count("b", lambda j: j + 1)) + count("c", lambda i: i + 1)
    outline = outline_of(GraphDefModel(graph.as_graph_def(), [total.name]).module, [])
    rows = [(depth, name) for depth, _, name, _ in outline["regions"]]
    assert rows == [(0, "a/LoopCond"), (1, "a/b/LoopCond"), (0, "c/LoopCond")]
