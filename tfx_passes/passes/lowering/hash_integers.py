"""The ``hash-integers`` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import tensorflow as tf

from tfx_passes.ir import Builder, Node, Value
from tfx_passes.lowerings.hashes import buckets_of_digits
from tfx_passes.rewriting.context import Context
from tfx_passes.rewriting.driver import DeclineError, Rule, RulePass
from tfx_passes.rewriting.patterns import Op
from tfx_passes.rules import splice

_HASHES = ("StringToHashBucketFast", "StringToHashBucketStrong")


@dataclass(frozen=True)
class HashIntegers(RulePass):
    """Hash integers without making strings of them, as Keras's `Hashing` layer does.

        to_hash_bucket_fast(as_string(ids), n)    ->    fingerprint(digits of ids) % n

    The buckets are the same, also with a salt. No consumer can read the bytes of a string, so the
    hash of any other string stays.
    """

    name = "hash-integers"

    def rules(self, context: Context) -> Iterator[Rule]:
        yield Rule(Op(_HASHES, Op("AsString", "numbers", name="text")), _hash, "hashes lowered")


def _hash(node: Node, context: Context, numbers: Value, text: Value) -> Value:
    if not numbers.dtype.is_integer or numbers.dtype is tf.uint64 or text.node.attrs["width"] > 1:
        raise DeclineError("its strings are not the plain digits of signed integers")
    options = node.attrs["num_buckets"], node.attrs.get("key")
    buckets: Value = splice(Builder.replacing(node), buckets_of_digits, numbers, *options)
    buckets.shape = node.output.shape
    return buckets
