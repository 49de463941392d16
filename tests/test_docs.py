"""Every snippet of the manual runs, in a folder with the models that the snippets name."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import gradients
from tests.sources import ROOT
from tests.stuck_models import STUCK
from tests.support import f32, needs_newest, normal, save
from tfx_passes.checking.consumers import open_model
from tfx_passes.cli import reference
from tfx_passes.cli.main import run
from tfx_passes.cli.worker import call_here

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need a plug-in, or a model for each entry, and have tests of their own.
TESTED_APART = ("writing-passes.md", "errors.md")


def blocks(text):
    """The language and the content of each block that has a language."""
    return re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text)


def assert_shows(output, shown):
    """Each line of ``shown`` is in ``output``, with anything in the place of three dots."""
    for line in shown.splitlines():
        pattern = ".*".join(re.escape(" ".join(part.split())) for part in line.split("..."))
        assert re.search(pattern, " ".join(output.split())), f"{line!r} is not in:\n{output}"


def run_commands(text):
    for line in text.splitlines():
        program, *words = shlex.split(line, comments=True)
        if words[0] == "transform":
            shutil.rmtree(words[2], ignore_errors=True)
        if words[0] == "convert":
            Path(words[2]).unlink(missing_ok=True)
        differs = words[:3] == ["compare", "model/", "small/"]  # Quantization does that on purpose.
        assert (program, run(words, call_here)) == ("tfx-passes", differs), line


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    w, total = tf.Variable(normal(3, 500)), tf.Variable(tf.zeros([1, 3]))
    save(folder / "model", lambda x: {"y": tf.sin(tf.tanh(x @ w, "hidden"))}, [w], x=f32(None, 3))
    save(folder / "streaming", lambda x: {"y": total.assign_add(x)}, [total], x=f32(1, 3))
    lstm = keras.Sequential([keras.Input([None, 3]), keras.layers.LSTM(4)])
    save(folder / "lstm", lambda x: {"y": lstm(x)}, [lstm], x=f32(None, None, 3))
    np.savez(folder / "sequence.npz", x=normal(1, 20, 3))
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(models, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(models, tmp_path / "work"))
    yield
    gradients.uninstall()


WITH_EXAMPLES = [p for p in PAGES if p.name not in TESTED_APART and blocks(p.read_text("utf-8"))]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, capsys):
    names, output = {"__name__": "page"}, ""
    for number, (language, text) in enumerate(blocks(page.read_text("utf-8"))):
        if language == "text":
            assert_shows(output, text)
        elif language == "sh":
            run_commands(text)
        elif language == "python":
            shutil.rmtree("out", ignore_errors=True)
            script = tmp_path / f"block_{number}.py"  # AutoGraph reads the source.
            script.write_text(text)
            exec(compile(text, script, "exec"), names)
        output = capsys.readouterr().out


ENTRIES = dict(re.findall(r"(?ms)^### (.*?)\n(.*?)(?=^##)", (ROOT / "docs/errors.md").read_text()))


@needs_newest("word their errors otherwise")
@pytest.mark.parametrize("heading", [title for title, text in ENTRIES.items() if blocks(text)])
def test_each_error_is_real_and_its_cure_works(heading):
    (consumer, make), entry = STUCK[heading], dict(blocks(ENTRIES[heading]))
    function, tracked = make()
    shutil.rmtree("model")
    source = save(Path("model"), lambda x: {"y": function(x)}, tracked, x=f32(None, 3))
    feed = {"x": normal(4, 3)}
    if "text" in entry:
        with pytest.raises(Exception) as caught:  # Each consumer has its own kinds.
            open_model(consumer, source)(feed)
        assert_shows(str(caught.value), entry["text"])
    else:
        assert open_model(consumer, source)(feed)["y"].size == 0
        assert open_model("tf", source)(feed)["y"].size > 0
    assert f"--target={consumer}" in entry["sh"] and "--check" in entry["sh"]
    run_commands(entry["sh"])


def test_the_api_reference_is_up_to_date():
    assert (ROOT / "docs/api.md").read_text("utf-8") == reference.markdown(), "run ./dev docs"


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/index.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        headings = re.findall(
            r"(?m)^#+ (.*)", (page.parent / (file or page.name)).read_text("utf-8")
        )
        assert not anchor or anchor in [re.sub(r"\W", "-", title.lower()) for title in headings]


def test_the_chart_shows_the_figures_of_the_benchmarks():
    chart = runpy.run_path(str(ROOT / "benchmarks/chart.py"))["chart"]
    assert (ROOT / "docs/speed.svg").read_text("utf-8") == chart(), "run ./dev docs"
