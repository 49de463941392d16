"""How many ops of a ``.tflite`` file LiteRT runs outside XNNPACK, in each of its subgraphs.

python benchmarks/xnnpack.py FILE.tflite
"""

import struct
import sys
from collections import Counter
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

SUBGRAPHS_FIELD = 8


def with_first_subgraph(content: bytes, number: int) -> bytes:
    """The interpreter shows only the first, so that entry is made to point to another."""
    table = schema.Model.GetRootAs(content)._tab
    first = table.Vector(table.Offset(SUBGRAPHS_FIELD))
    changed = bytearray(content)
    struct.pack_into("<I", changed, first, table.Indirect(first + 4 * number) - first)
    return bytes(changed)


def ops_outside(content: bytes) -> tuple[Counter[str], int]:
    """Those that no delegate has taken over, and the number of all."""
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    nodes = interpreter._get_ops_details()
    ops = [node for node in nodes if node["op_name"] != "DELEGATE"]
    producers = {tensor: node for node in ops for tensor in node["outputs"]}
    inside = set()
    for delegate in nodes[len(ops) :]:
        pending = list(delegate["outputs"])
        while pending:
            tensor = pending.pop()
            node = None if tensor in delegate["inputs"] else producers.get(tensor)
            if node and node["index"] not in inside:
                inside.add(node["index"])
                pending += list(node["inputs"])
    return Counter(op["op_name"] for op in ops if op["index"] not in inside), len(ops)


if __name__ == "__main__":
    file = Path(sys.argv[1]).read_bytes()
    for subgraph in range(schema.Model.GetRootAs(file).SubgraphsLength()):
        outside, total = ops_outside(with_first_subgraph(file, subgraph))
        print(f"subgraph {subgraph}: {outside.total()} of {total}", dict(outside.most_common()))
