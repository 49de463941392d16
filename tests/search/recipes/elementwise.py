"""Ops on single entries."""

import numpy as np
import tensorflow as tf

from tests.search.recipes import recipe


@recipe(
    "Abs Neg Sign Square Relu Relu6 Elu Selu Softplus Softsign Sigmoid Tanh Exp Expm1 Floor Ceil",
    "Round Rint Atan Sinh Cosh Asinh Erf Erfc IsNan IsInf IsFinite Invert LogicalNot ZerosLike",
    "OnesLike Snapshot StopGradient PreventGradient BesselI0e BesselI1e Shape Size Rank Sin Cos",
    "PopulationCount BesselI0 BesselI1 DeepCopy GuaranteeConst",
)
def unary(d):
    return [d.values(d.shape())]


@recipe("Tan")
def with_poles(d):
    return [d.values(d.shape(), -1.5, 1.5)]


@recipe("Real Imag ComplexAbs Angle Conj")
def of_complex(d):
    d.set(Tout=d.T.real_dtype)
    return [d.values(d.shape())]


@recipe("Complex")
def join(d):
    d.set(Tout=tf.complex64 if tf.float32 == d.T else tf.complex128)
    shape = d.shape()
    return [d.values(shape), d.values(shape)]


@recipe("Sqrt Rsqrt Log Log1p Reciprocal Inv Acosh")
def positive(d):
    return [d.values(d.shape(), 0.1)]


@recipe("Lgamma Digamma")
def gamma(d):
    x = d.values(d.shape(), 0.1)
    # Between its poles, float32 cannot place a negative number closely enough.
    return [np.where(x < -3, np.round(x), np.where(x == -1e-7, -0.25, x))]


@recipe("Asin Acos Atanh Erfinv")
def within_one(d):
    return [d.values(d.shape(), -0.95, 0.95)]


@recipe("Ndtri")
def probability(d):
    return [d.values(d.shape(), 0.01, 0.99)]


@recipe("LeakyRelu")
def leaky(d):
    d.set(alpha=d.choice([0.2, 0.01, 0.0, 1.0, 1.5, -0.5]))
    return unary(d)


@recipe("CheckNumerics")
def checked(d):
    d.set(message="checked")
    d.must_fail = True
    return unary(d)


@recipe("EnsureShape")
def ensured(d):
    shape = d.shape()
    d.set(shape=[d.choice([size, None]) for size in shape])
    return [d.values(shape)]


@recipe("ShapeN")
def shapes(d):
    return [[d.values(d.shape()) for _ in range(d.randint(1, 3))]]


@recipe("ToBool")
def truth(d):
    return [d.values(d.shape(0, 2))]


@recipe("Cast")
def cast(d):
    """A float that the new type cannot hold gives no defined result."""
    if d.chance(0.3):
        d.set(DstT=d.choice([tf.int8, tf.int16, tf.uint8, tf.uint16, tf.uint32, tf.uint64]))
    target = d.attrs["DstT"]
    if d.chance(0.7) or not (d.T.is_floating and target.is_floating):
        d.set(Truncate=False)
    if (d.T.is_floating or d.T.is_complex) and target.is_integer:
        top = min(target.max / 2, d.choice([4, 6e4]))
        return [d.plain(d.shape(), 0 if target.is_unsigned else -top, top)]
    return unary(d)


@recipe("Bitcast")
def bitcast(d):
    alike = [
        t for t in (tf.float32, tf.int32, tf.uint32, tf.int64, tf.float64) if t.size == d.T.size
    ]
    if alike and d.chance(0.7):
        d.set(type=d.choice(alike))
    target, shape = d.attrs["type"], d.shape(0, 7)
    if target.is_floating or target.is_complex:  # Most bit patterns are too small to compare.
        d.view = lambda results: [tf.bitcast(results[0], d.T)]
    return [d.ordered(shape + [target.size // d.T.size] * (target.size > d.T.size))]


@recipe(
    "Add AddV2 Sub Mul SquaredDifference Atan2 MulNoNan DivNoNan Xlogy Xlog1py",
    "Xdivy Equal NotEqual LessEqual GreaterEqual LogicalAnd LogicalOr BitwiseAnd",
    "BitwiseOr BitwiseXor NextAfter",
)
def binary(d):
    return [d.values(shape) for shape in d.broadcasting(2)]


@recipe("Maximum Minimum Less Greater")
def bound(d):
    return binary(d) if d.chance() else [d.values(d.shape()), d.choice([0, 1, 6])]


@recipe("Div RealDiv FloorDiv FloorMod Mod TruncateDiv TruncateMod")
def division(d):
    x, y = (d.values(shape, -9, 9) for shape in d.broadcasting(2))
    if d.T.is_integer:  # The processor traps on these.
        x, y = np.where(x == d.T.min, 1, x), np.where(y == 0, 3, y)
    elif d.op == "FloorDiv" and d.T.is_floating:  # TensorFlow may flush such a quotient to 0.
        x = np.where(x == 1e-30, 1e-7, x)
    return [x, y]


@recipe("LeftShift RightShift")
def shift(d):
    first, second = d.broadcasting(2)
    return [d.values(first), d.indices(second, 8, [8 * d.T.size - 1, 8 * d.T.size, 100])]


@recipe("Pow")
def power(d):
    first, second = d.broadcasting(2)
    if d.T.is_integer:
        return [d.values(first), d.indices(second, 4, [13, 21])]
    exponent = d.choice([2, 3, 0.5, -0.5, -1, 1, 0]) if d.chance(0.4) else d.values(second)
    return [d.values(first, 0.1), exponent]


@recipe("ApproximateEqual")
def approximate(d):
    d.set(tolerance=d.choice([1e-5, 0.6, 0.0]))
    shape = d.shape()
    return [d.values(shape), d.values(shape)]


@recipe("AddN")
def terms(d):
    shape = d.shape()
    return [[d.terms(shape) for _ in range(d.randint(1, 4))]]


@recipe(
    "ReluGrad Relu6Grad EluGrad SeluGrad SoftplusGrad SoftsignGrad TanhGrad SigmoidGrad SqrtGrad",
    "RsqrtGrad ReciprocalGrad",
)
def backward(d):
    shape = d.shape()
    # Of an infinite gradient that a relu blocks, the CPU's kernel makes NaN and XLA's 0.
    return [d.plain(shape) if d.op.startswith("Relu") else d.terms(shape), d.terms(shape)]


@recipe("LeakyReluGrad")
def leaky_backward(d):
    d.set(alpha=d.choice([0.2, 0.0, 1.5, -0.5]))
    return backward(d)


@recipe("Igamma Igammac IgammaGradA RandomGammaGrad Zeta")
def special_pair(d):
    d.slack = 10
    high = d.choice([4, 4, 12 if d.op == "RandomGammaGrad" else 60])
    return [d.plain(shape, 1.5 if d.op == "Zeta" else 0.1, high) for shape in d.broadcasting(2)]


@recipe("Polygamma")
def polygamma(d):
    first, second = d.broadcasting(2)
    return [d.indices(first, 4), d.plain(second, 0.1)]


@recipe("Betainc")
def beta(d):
    shape = d.shape()
    d.slack, high = 10, d.choice([4, 4, 60])
    return [d.plain(shape, 0.1, high), d.plain(shape, 0.1, high), d.plain(shape, 0, 1)]


@recipe("ClipByValue")
def clip(d):
    shape = d.shape()
    bounds = d.choice([[], shape])
    first, second = d.ordered(bounds), d.ordered(bounds)
    if d.T.is_floating:  # Where the bounds cross, TensorFlow gives both of them the gradient.
        return [
            d.values(shape),
            np.asarray(np.minimum(first, 1)),
            np.asarray(np.maximum(second, 1)),
        ]
    is_less = np.real(first) < np.real(second)
    return [d.values(shape), np.where(is_less, first, second), np.where(is_less, second, first)]


@recipe("Select")
def select(d):
    shape = d.shape()
    condition = d.plain(d.choice([shape, shape, shape[:1], []]), dtype=tf.bool)
    return [condition, d.values(shape), d.values(shape)]


@recipe("SelectV2")
def broadcasting_select(d):
    condition, first, second = d.broadcasting(3)
    return [d.plain(condition, dtype=tf.bool), d.values(first), d.values(second)]


@recipe("BiasAdd BiasAddV1")
def bias(d):
    shape = d.shape(2)
    return [d.values(shape), d.values([shape[1 if d.attrs.get("data_format") == "NCHW" else -1]])]


@recipe("BiasAddGrad")
def bias_backward(d):
    return [d.terms(d.shape(2))]


@recipe("Bucketize")
def buckets(d):
    d.set(
        boundaries=sorted(d.sample([-2.0, 0.0, 0.1, 1.0, 1.0, 2.5, 2.0**24, 1e9], d.randint(1, 5)))
    )
    return unary(d)


@recipe("Cross")
def cross(d):
    shape = [*d.shape(0, 6), 3]
    return [d.terms(shape), d.terms(shape)]


def _range_of(d):
    d.set(num_bits=d.choice([8, 8, 4, 2, 16]))
    return d.choice([(-1.0, 3.0), (-6.0, 6.0), (0.0, 6.0), (0.3, 2.0), (-2.0, -0.5), (-0.1, 0.93)])


def _off_the_ties(d, shape):
    """Half way between two steps, the last bit of the scale decides."""
    return np.asarray(d.rng.uniform(-7, 7, shape) * (1 + 1e3 * (d.rng.random(shape) < 0.1)))


@recipe("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxArgsGradient")
def fake_with_attributes(d):
    low, high = _range_of(d)
    d.set(min=low, max=high)
    shape, d.slack = d.shape(), 20 if d.attrs["num_bits"] == 16 else 1
    return [_off_the_ties(d, shape) for _ in range(1 + d.op.endswith("Gradient"))]


@recipe(
    "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel FakeQuantWithMinMaxVarsGradient",
    "FakeQuantWithMinMaxVarsPerChannelGradient",
)
def fake_with_operands(d):
    limits = _range_of(d)
    shape, d.slack = d.shape(1, 5), 20 if d.attrs["num_bits"] == 16 else 1
    if "PerChannel" in d.op:
        limits = [[limit * (1 + n) for n in range(shape[-1])] for limit in limits]
    d.adds_up = d.op.endswith("Gradient")
    return [*(_off_the_ties(d, shape) for _ in range(1 + d.adds_up)), *limits]


@recipe("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def quantize_and_back(d):
    limits = _range_of(d)
    shape, d.slack = d.shape(1, 5), 20 if d.attrs["num_bits"] == 16 else 1
    d.set(axis=d.choice([-1, -1, d.randrange(len(shape))]))
    if limits[1] < 0 or not d.attrs["range_given"]:  # Without a sign, no level might be in range.
        d.set(signed_input=True)
    if d.attrs["axis"] >= 0:
        limits = [[limit * (1 + n) for n in range(shape[d.attrs["axis"]])] for limit in limits]
    x = np.asarray(d.rng.uniform(-7, 7, shape))
    return [x, *limits, *[d.attrs["num_bits"]] * d.op.endswith("V3")]


@recipe("QuantizeAndDequantizeV4Grad")
def quantize_backward(d):
    shape = d.shape(1, 5)
    d.set(axis=d.choice([-1, d.randrange(len(shape))]))
    limits = [[limit] * shape[d.attrs["axis"]] for limit in (-1.0, 3.0)]
    return [d.plain(shape), d.plain(shape), *(limits if d.attrs["axis"] >= 0 else (-1.0, 3.0))]


@recipe("Dequantize")
def dequantize(d):
    shape = d.shape(0, 5)
    d.set(axis=d.choice([-1, -1, -1, len(shape) - 1]), dtype=tf.float32)
    limits = d.choice([(-127.0, 127.0), (-1.0, 3.0), (0.0, 6.0)])
    if d.attrs["axis"] >= 0:
        limits = [[limit] * shape[-1] for limit in limits]
    return [d.plain(shape, -127, 127), *limits]


@recipe("AsString")
def as_string(d):
    d.set(precision=d.choice([-1, -1, 2]), width=d.choice([-1, -1, 5]))
    if d.chance(0.7):
        d.set(scientific=False, shortest=False)
    return unary(d)


@recipe("StringToNumber")
def to_number(d):
    words = ["1", "-20", "16777217", " 7", "007"]
    words += ["1.5", "1e-3", "inf", "-0.25"] * d.attrs["out_type"].is_floating
    words += ["9007199254740993"] * (d.attrs["out_type"].size == 8)
    return [
        np.array([word.encode() for word in words], object)[d.indices([*d.shape(), 1], len(words))][
            ..., 0
        ]
    ]
