import json

from tfx_passes import Report
from tfx_passes.rewriting.report import Declined, PassReport


def sample(name="loop", declines=1):
    declined = [Declined(f"{name}{i}", name, f"{name} grows") for i in range(declines)]
    passes = [
        PassReport("cse", {"nodes merged": 2}, seconds=0.25),
        PassReport("prune", {}, declined, [name]),
    ]
    return Report("tf", passes, 10, 8, [f"{name} agrees"])


def test_text():
    assert str(sample()).splitlines() == [
        "cse     0.25 s  nodes merged: 2",
        "prune   0.00 s  no change",
        "    declined 'loop0' in 'loop': loop grows",
        "    note: loop",
        "10 nodes before, 8 after",
        "check: loop agrees",
    ]


def test_json():
    declined = {"node": "loop0", "function": "loop", "reason": "loop grows"}
    assert json.loads(sample().to_json()) == {
        "format_version": 1,
        "target": "tf",
        "before": None,
        "after": None,
        "bytes_before": None,
        "bytes_after": None,
        "passes": [
            {
                "name": "cse",
                "changes": {"nodes merged": 2},
                "declined": [],
                "notes": [],
                "seconds": 0.25,
            },
            {
                "name": "prune",
                "changes": {},
                "declined": [declined],
                "notes": ["loop"],
                "seconds": 0,
            },
        ],
        "nodes_before": 10,
        "nodes_after": 8,
        "checks": ["loop agrees"],
    }


def test_text_shortens_a_long_list_and_json_does_not():
    report = sample(declines=8)
    assert "declined 3 more" in str(report) and "loop7" not in str(report)
    assert len(json.loads(report.to_json())["passes"][1]["declined"]) == len(report.declined) == 8


def test_names_from_a_model_stay_text():
    name = "a\x1b[2J\n\r\u202e"
    report = sample(name)
    lines = str(report).split("\n")
    assert len(lines) == 6 and all(line.isprintable() for line in lines)
    assert report.to_json().isascii()
    assert json.loads(report.to_json())["passes"][1]["declined"][0]["function"] == name
