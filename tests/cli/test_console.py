import sys

from tfx_passes.cli import console


def test_text_from_a_model_cannot_steer_the_terminal(capsys):
    console.show("é\x1b[2J\r\u202e\nnext")
    assert capsys.readouterr().out == "é\\x1b[2J\\r\\u202e\nnext\n"


def test_a_log_gets_only_the_steps_that_take_long(capsys, monkeypatch):
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 600)
    with console.Progress() as progress:
        progress("quick")
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", 0)
    with console.Progress() as progress:
        progress("slow")
        progress._timer.join()
    assert capsys.readouterr().err == "slow ...\n"


def test_a_terminal_shows_every_step_and_is_left_clean(cli, model, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    err = cli("transform", model, "out", "--passes=cse,prune").err
    assert "\rpass 2 of 2: prune\x1b[K" in err
    assert err.endswith("\r\x1b[K")
    assert cli("transform", model, "other", "--quiet").err == ""
