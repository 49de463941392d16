"""Seeded damage to .tflite files: `python -m tests.formats.tflite.mutants COUNT [FILE ...]`.

Each mutant must be read or refused with one line of ours, within a cap on time and memory.
"""

import collections
import faulthandler
import random
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import tfx_passes
from tests.formats.tflite.support import packed, stock_file
from tests.support import normal

_NUMBERS = (-(2**31), -3, -1, 0, 1, 2, 3, 7, 40, 2**20, 2**31 - 1)
_SECONDS, _BYTES = 60, 8 * 2**30


def originals(folder):
    owner = tf.Module()
    owner.total = tf.Variable([0.5])

    def recurrent(x):
        h = tf.while_loop(lambda h: h[0, 0] < 1, lambda h: [h @ normal(3, 3) + 1], [x])[0]
        return {"y": tf.cond(x[0, 0] > 0, lambda: h, lambda: -h) * owner.total.assign_add([1.0])}

    def layered(x):
        image = tf.nn.conv2d(tf.reshape(x, [1, -1, 3, 1]), normal(2, 2, 1, 4), 1, "SAME")
        return {
            "y": tf.nn.max_pool2d(image, 2, 1, "SAME")[0, 1:] @ (normal(4, 8) * (normal(4, 8) > 1))
        }

    spec, small = [tf.TensorSpec([None, 3], name="x")], tf.lite.Optimize
    samples = {"representative_dataset": lambda: ([x] for x in normal(5, 4, 3))}
    return [
        stock_file(folder / "a.tflite", recurrent, spec, owner),
        stock_file(folder / "b.tflite", layered, spec, optimizations=[small.DEFAULT], **samples),
        stock_file(folder / "c.tflite", layered, spec, optimizations=[small.EXPERIMENTAL_SPARSITY]),
    ]


def _numbered_fields(table):
    for name, value in vars(table).items():
        if isinstance(value, int | float | np.ndarray) and np.size(value):
            yield table, name
        for inner in value if isinstance(value, list) else [value]:
            if type(inner).__module__ == schema.__name__:
                yield from _numbered_fields(inner)


def damaged(content, rng):
    """Cut short, with bytes changed, or well formed but for one number."""
    kind = rng.randrange(4)
    if kind == 0:
        return content[: rng.randrange(len(content))]
    if kind == 1:
        changed = bytearray(content)
        for _ in range(rng.choice([1, 2, 8])):
            changed[rng.randrange(len(changed))] = rng.choice([0, 255, rng.randrange(256)])
        return bytes(changed)
    model = schema.ModelT.InitFromPackedBuf(content)
    table, name = rng.choice(list(_numbered_fields(model)))
    value, number = getattr(table, name), rng.choice(_NUMBERS)
    if isinstance(value, np.ndarray):
        value = value.copy()
        value[rng.randrange(value.size)] = np.int64(number).astype(value.dtype)
    setattr(table, name, value if isinstance(value, np.ndarray) else number)
    try:
        return packed(model)
    except TypeError:  # The field cannot hold that number.
        return damaged(content, rng)


def try_many(folder, seeds, files=()):
    contents = [file.read_bytes() for file in (*originals(folder), *files)]
    verdicts, file, output = collections.Counter(), folder / "mutant.tflite", folder / "output"
    for seed in seeds:
        rng = random.Random(seed)
        file.write_bytes(damaged(rng.choice(contents), rng))
        faulthandler.dump_traceback_later(_SECONDS, exit=True, file=sys.__stderr__)
        try:
            tfx_passes.transform_saved_model(file, output, passes=[])
            shutil.rmtree(output)
            verdicts["read"] += 1
        except (tfx_passes.ModelError, tfx_passes.RefusedError) as error:
            is_clear = str(error).isprintable() and file.name in str(error) and not output.exists()
            is_clear &= "MemoryError" not in str(error) and "Unable to allocate" not in str(error)
            verdicts["refused" if is_clear else f"{seed}: {error}"] += 1
        except Exception as error:  # noqa: BLE001
            verdicts[f"{seed}: {error!r}"] += 1
        faulthandler.cancel_dump_traceback_later()
    return verdicts


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
    with tempfile.TemporaryDirectory() as scratch:
        start = time.monotonic()
        found = try_many(Path(scratch), range(int(sys.argv[1])), map(Path, sys.argv[2:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(*found.most_common(), f"{time.monotonic() - start:.0f} s, {peak:.1f} GB", sep="\n")
    sys.exit(bool(found.keys() - {"read", "refused"}))
