"""Sparse and ragged tensors, hashes and seeded draws. Each call starts and ends dense."""

import tensorflow as tf

from tests.search.functions.arguments import M, given, ids, w, x
from tests.search.functions.table import under

BAG = given([[3, 0, 6, 2], [0, 0, 0, 0], [1, 0, 1, 0]], tf.int64)
THIN = given([[1.5, 0, -2, 0.5], [0, 0, 0, 0], [0, 3, 1, 0]])
OTHER = given([[-1.5, 2, 0, 1], [0, 4, 0, 0], [0, 0, -1, 0]])
LENGTHS, ROWS, SEED = ids([2, 0, 4]), x(3, 4, 2), ids([7, -3])
sparse = tf.sparse.from_dense


def dense(results):
    def one(y):
        if isinstance(y, tf.SparseTensor):
            return tf.sparse.to_dense(y, validate_indices=False)
        return y.to_tensor() if isinstance(y, tf.RaggedTensor) else y

    return tf.nest.map_structure(one, results)


def on_sparse(function, first, *args, **options):
    return dense(function(sparse(first), *args, **options))


def on_two_sparse(function, first, second):
    return dense(function(sparse(first), sparse(second)))


def on_ragged(function, rows, lengths, *args, **options):
    return dense(function(tf.RaggedTensor.from_tensor(rows, lengths), *args, **options))


def with_ragged(body):
    return lambda function, *args: on_ragged(lambda *each: body(function, *each), *args)


add = under("tf.sparse", call=on_sparse)
add("transpose softmax expand_dims reorder", THIN)
add("reshape", THIN, [-1, 2])
add("fill_empty_rows", THIN, 9.0)
add("reduce_sum reduce_max", THIN, axis=1)
add("reduce_sum reduce_max", THIN, axis=0, output_is_sparse=True)
add("sparse_dense_matmul", THIN, w(4, 2))
add("add", THIN, x(3, 4))
add("SparseTensor.__mul__ SparseTensor.__truediv__", THIN, x(3, 4))
add("add maximum minimum", THIN, OTHER, call=on_two_sparse)
add("slice", THIN, [1, 1], [2, 2])
add("split", THIN, num_split=2, axis=1)
add("to_indicator", BAG, 7)
add("bincount", BAG, minlength=7, axis=-1)
add("concat", THIN, OTHER, call=lambda f, a, b: dense(f(1, [sparse(a), sparse(b)])))
add("retain", THIN, call=lambda f, t: dense(f(sparse(t), sparse(t).values > 0)))
add("map_values", THIN, call=lambda f, t: dense(f(tf.tanh, sparse(t))))
add("cross_hashed", BAG, BAG, call=lambda f, a, b: dense(f([sparse(a), b], 1000)))
add = under("tf.sparse")
add("segment_sum segment_mean segment_sqrt_n", M, ids([2, 0, 2]), ids([0, 0, 2]))
add = under("tf.nn", call=lambda f, table, bag, **k: f(table, sparse(bag), None, **k))
for _combiner in ("mean", "sqrtn"):
    add("embedding_lookup_sparse safe_embedding_lookup_sparse", w(7, 2), BAG, combiner=_combiner)
add = under("tf.sets", call=lambda f, a, b: dense(f(a, b)))
add("intersection union difference", BAG, given([[2, 3], [0, 5], [4, 4]], tf.int64))
add("size", BAG, call=on_sparse)

add = under("tf", "ragged", call=on_ragged)
add("reduce_sum reduce_mean reduce_max reduce_prod nn.softmax cumsum", ROWS, LENGTHS, axis=1)
add("reduce_sum", ROWS, LENGTHS, axis=0)
add("tanh size", ROWS, LENGTHS)
add("add", ROWS, LENGTHS, x(3, 1, 2))
add("gather", ROWS, LENGTHS, ids([2, 2, 0]))
add("tile", ROWS, LENGTHS, [1, 2, 1])
add("reverse", ROWS, LENGTHS, [1])
add("expand_dims", ROWS, LENGTHS, 1)
add(
    "math.bincount",
    BAG,
    LENGTHS,
    minlength=7,
    axis=-1,
    call=lambda f, t, *a, **k: on_ragged(f, tf.cast(t, tf.int32), *a, **k),
)
add("RaggedTensor.to_sparse RaggedTensor.value_rowids", ROWS, LENGTHS)
add("RaggedTensor.merge_dims", ROWS, LENGTHS, 1, 2)
add("RaggedTensor.__getitem__", ROWS, LENGTHS, (slice(1, None), slice(-2, None)))
add("multiply", ROWS, LENGTHS, call=with_ragged(lambda f, r: f(r, r + 1)))
add("concat", ROWS, LENGTHS, call=with_ragged(lambda f, r: f([r, r], 1)))
add("ragged.stack", ROWS, LENGTHS, call=with_ragged(lambda f, r: f([r, r])))
add("ragged.boolean_mask", THIN, LENGTHS, call=with_ragged(lambda f, r: f(r, r > 0)))
add("where", THIN, LENGTHS, call=with_ragged(lambda f, r: f(r > 0, r, -r)))
add("nn.embedding_lookup", BAG, LENGTHS, w(7, 2), call=with_ragged(lambda f, r, t: f(t, r)))
add("ragged.cross_hashed", BAG, LENGTHS, call=with_ragged(lambda f, r: f([r, r], 1000)))
add("map_fn", THIN, LENGTHS, call=with_ragged(lambda f, r: f(lambda row: tf.cumsum(row), r)))
add(
    "map_fn",
    ROWS,
    LENGTHS,
    call=with_ragged(lambda f, r: f(tf.reduce_sum, r, fn_output_signature=tf.float32)),
)
add = under("tf")
add("ragged.range", LENGTHS, call=lambda f, n: dense(f(n)))
add(
    "map_fn",
    LENGTHS,
    call=lambda f, n: dense(
        f(tf.range, n, fn_output_signature=tf.RaggedTensorSpec([None], tf.int32))
    ),
)
add("ragged.stack_dynamic_partitions", M, ids([1, 0, 1]), 3, call=lambda f, *a: dense(f(*a)))
add("RaggedTensor.from_value_rowids", M, ids([0, 0, 2]), call=lambda f, *a: dense(f(*a)))
add(
    "RaggedTensor.from_sparse",
    THIN,
    call=lambda f, t: dense(f(sparse(tf.sort(tf.abs(t), direction="DESCENDING")))),
)

add = under("tf.strings", call=lambda f, t, *args: f(tf.as_string(t), *args))
_NUMBERS = given([[0, -7, 1234], [98765432, 2**40, -(2**63)]], tf.int64)
add("to_hash_bucket_fast", _NUMBERS, 1000)
add("to_hash_bucket_strong", _NUMBERS, 1000, [133, 137])

add = under("tf.random")
add("stateless_uniform stateless_normal stateless_truncated_normal", [3, 5], SEED)
add("stateless_uniform", [3, 5], SEED, minval=-4, maxval=1000, dtype=tf.int32)
add("stateless_uniform", [3, 5], SEED, minval=0, maxval=2**40 + 1, dtype=tf.int64)
add("stateless_categorical", x(5), 4, SEED, call=lambda f, t, *args: f(t[None], *args))
add("split", SEED, 3)
add("fold_in", SEED, 5)
add("experimental.stateless_shuffle", M, SEED)
add = under("tf")
add("nn.experimental.stateless_dropout", M, 0.3, SEED)
add("image.stateless_random_flip_left_right", x(4, 3, 3, 1), SEED)
add("image.stateless_random_brightness", x(4, 3, 3, 1), 0.3, SEED)
add("image.stateless_random_crop", x(6, 7, 3), [2, 3, 3], SEED)
