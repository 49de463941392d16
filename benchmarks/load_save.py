"""Loading and saving large SavedModels, beside protobuf's own parse and serialise.

    python benchmarks/load_save.py [NODES ...]

Times are CPU time: the least of a few runs, or one run for the target. It fails if, at the largest
size, a round trip takes more than 3 times protobuf's plus 20 µs a node, or if the time for a node
has doubled since the smallest size.
"""

from __future__ import annotations

import copy
import gc
import itertools
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfx_passes

SIZES = (10_000, 100_000)
REPEATS = 3
ALLOWANCE = 20e-6


def _grow(nodes: Any, count: int, port: str) -> None:
    """Put a chain before the node ``link``; tracing it would take minutes."""
    position = [node.name for node in nodes].index("link")
    link, *rest = map(copy.deepcopy, nodes[position:])
    del nodes[position:]
    for index in range(count):
        node = nodes.add()
        node.CopyFrom(link)
        node.name = f"layer_{index // 10}/add_{index % 10}"
        link.input[0] = node.name + port
    nodes.extend([link, *rest])


def write_model(folder: Path, count: int, in_function: bool) -> None:
    def link(x: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"y": tf.add(x, x, name="link")}

    if in_function:
        traced = tf.function(link, input_signature=[tf.TensorSpec([None, 8])])
        tf.saved_model.save(tf.Module(), str(folder), traced)
    else:
        with tf.compat.v1.Session(graph=tf.Graph()) as session:
            x = tf.compat.v1.placeholder(tf.float32, [None, 8])
            tf.compat.v1.saved_model.simple_save(session, str(folder), {"x": x}, link(x))
    file = folder / "saved_model.pb"
    saved = SavedModel.FromString(file.read_bytes())
    graph = saved.meta_graphs[0].graph_def
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        if any(node.name == "link" for node in nodes):
            _grow(nodes, count, ":z:0" if in_function else "")
    file.write_bytes(saved.SerializeToString())


def cpu_time(work: Callable[[], object], repeats: int = REPEATS) -> float:
    times = []
    for _ in range(repeats):
        gc.collect()
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(count: int, in_function: bool) -> tuple[float, float, float]:
    """Seconds for a node: in protobuf, with no passes, and for the target ``tf``."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "model")
        write_model(source, count, in_function)
        data = (source / "saved_model.pb").read_bytes()
        outputs = (Path(scratch, str(number)) for number in itertools.count())
        protobuf = cpu_time(lambda: SavedModel.FromString(data).SerializeToString())
        bare = cpu_time(lambda: tfx_passes.transform_saved_model(source, next(outputs), []))
        full = cpu_time(lambda: tfx_passes.transform_saved_model(source, next(outputs)), 1)
    return protobuf / count, bare / count, full / count


def main(sizes: list[int]) -> int:
    tf.get_logger().setLevel("ERROR")
    failures = []
    print(f"{'µs a node':20}{'protobuf':>10}{'no passes':>11}{'allowed':>9}{'target tf':>11}")
    for place, in_function in (("graph", False), ("function", True)):
        rows = []
        for count in sizes:
            protobuf, bare, full = measure(count, in_function)
            allowed = 3 * protobuf + ALLOWANCE
            rows.append((bare, full))
            figures = f"{protobuf * 1e6:10.1f}{bare * 1e6:11.1f}{allowed * 1e6:9.1f}"
            print(f"{place:10}{count:10,}{figures}{full * 1e6:11.1f}", flush=True)
        if bare > allowed:
            failures.append(f"{place}: the round trip takes {bare / allowed:.2f} times the limit")
        if any(last > 2 * first for first, last in zip(rows[0], rows[-1], strict=True)):
            failures.append(f"{place}: time grows faster than the number of nodes")
    print("\n".join(failures) or "within the limits")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sorted(map(int, sys.argv[1:])) or list(SIZES)))
