"""Writes ``tfx_passes/releases/measured.py``: ``python -m tests.releases.survey``.

It installs each release and reads its registries of ops and of CPU kernels.
"""

import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.releases.environments import run_in
from tests.sources import ROOT

RELEASES = range(8, 23)
# It gives the release's version of graphs, and its facts in the form of the table.
_SURVEY = """
import collections, json
import tensorflow as tf
from tensorflow.core.framework import op_def_pb2, types_pb2
from tensorflow.python.client import pywrap_tf_session as c_api
from tensorflow.python.framework import kernels

types = {n: tf.as_dtype(n).name for n in types_pb2.DataType.values() if 0 < n < 100}
on_cpu = collections.defaultdict(list)
for kernel in kernels.get_all_registered_kernels().kernel:
    if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label:
        on_cpu[kernel.op].append({c.name: c.allowed_values.list.type for c in kernel.constraint})
facts = [f"* {name}" for name in types.values()]
for op in op_def_pb2.OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op:
    facts += [op.name + " op"] + [op.name + " kernel"] * (op.name in on_cpu)
    for attr in op.attr:
        allowed, values = attr.allowed_values.list, []
        if attr.type in ("type", "list(type)"):
            own = [kernel.get(attr.name, types) for kernel in on_cpu.get(op.name, [{}])]
            values = [types[n] for n in allowed.type or types if any(n in each for each in own)]
        facts.append(f"{op.name} {attr.name}=")
        facts += [f"{op.name} {attr.name}={v}" for v in values + [s.decode() for s in allowed.s]]
print(json.dumps([tf.version.GRAPH_DEF_VERSION, facts]))
"""
_HEAD = '''"""What TensorFlow has gained since 2.8. See ``table.py``.

Written by ``python -m tests.releases.survey``.
"""

'''


def first_releases(facts):
    """For each fact of the newest release, the oldest from which on it has always held."""
    first = {}
    for fact in facts[RELEASES[-1]]:
        first[fact] = 1 + max(
            (r for r in RELEASES if fact not in facts[r]), default=RELEASES[0] - 1
        )
    return first


def is_implied(fact, first):
    """By the age of its op, of its attribute, or of its type."""
    op, what = fact.split(" ", 1)
    attr, _, value = what.partition("=")
    causes = {f"{op} op", f"{op} {attr}=", f"* {value}"} - {fact}
    return first[fact] <= max(first.get(cause, RELEASES[0]) for cause in {*causes, ""})


def main():
    with ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda r: json.loads(run_in(r, _SURVEY).splitlines()[-1]), RELEASES)
        versions, facts = (
            dict(zip(RELEASES, each, strict=True)) for each in zip(*answers, strict=True)
        )
    first, news = first_releases({r: set(each) for r, each in facts.items()}), defaultdict(list)
    for fact in sorted(first):
        if not (fact.startswith("_") or is_implied(fact, first)):
            op, what = fact.split(" ", 1)
            news[first[fact], op].append(what)
    ops = defaultdict(list)
    for (release, op), whats in sorted(news.items()):
        ops[release, " ".join(whats)].append(op)
    lines = "".join(
        f"{release} {','.join(names)} {whats}\n" for (release, whats), names in ops.items()
    )
    text = f'{_HEAD}GRAPH_VERSIONS = {versions}  # fmt: skip\n\nTABLE = """\n{lines}"""\n'
    (ROOT / "tfx_passes/releases/measured.py").write_text(text)


if __name__ == "__main__":
    main()
