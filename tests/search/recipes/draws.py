"""Random numbers that follow from a key."""

import tensorflow as tf

from tests.search.recipes import recipe


def _seed(d):
    return d.values([2], -1000, 1000, d.attrs["Tseed"])


@recipe(
    "StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal "
    "StatelessRandomUniformFullInt"
)
def seeded(d):
    return [d.shape(0, 5), _seed(d)]


@recipe("StatelessRandomUniformInt")
def seeded_integers(d):
    return [*seeded(d), -3, d.choice([4, 1000, d.T.max])]


@recipe("StatelessMultinomial")
def seeded_classes(d):
    return [d.plain([d.choice([1, 1, 2]), d.randint(1, 9)]), d.randint(1, 5), _seed(d)]


@recipe("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg")
def key_and_counter(d):
    return [_seed(d)]


@recipe(
    "StatelessRandomUniformV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2 "
    "StatelessRandomUniformFullIntV2"
)
def keyed(d):
    key, counter = (d.values([count], 0, 1000, tf.uint64) for count in (1, 2))
    return [d.shape(0, 5), key, counter, d.choice([1, 3])]


@recipe("StatelessRandomUniformIntV2")
def keyed_integers(d):
    return [*keyed(d), 0 if d.T.is_unsigned else -3, d.choice([4, 1000, d.T.max])]


@recipe("StatelessShuffle")
def shuffle(d):
    return [d.values(d.shape(0, 3)), *keyed(d)[1:]]
