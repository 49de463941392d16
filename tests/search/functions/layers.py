"""Keras's layers, with their first weights as constants."""

import keras
import tensorflow as tf

from tests.search.functions.arguments import IMAGE, VOLUME, M, given, ids, x
from tests.search.functions.table import under


def called(*arguments, takes_list=False, training=False):
    """Builds the layer of these arguments once, and calls it on the operands."""
    built = {}

    def call(kind, *operands, **options):
        operands = [list(operands)] if takes_list else operands
        if kind not in built:  # The first call is eager.
            keras.utils.set_random_seed(0)
            built[kind] = kind(
                *(each() if callable(each) else each for each in arguments), **options
            )
            built[kind](*operands)
        layer = built[kind]
        with tf.init_scope(), tf.__internal__.eager_context.eager_mode():
            first = [(variable, variable.numpy()) for variable in layer.variables]
        with keras.StatelessScope([(v, tf.constant(value)) for v, value in first]):
            return layer(*operands, training=training)

    return call


def add(names, arguments, *operands, takes_list=False, training=False, **options):
    call = called(*arguments, takes_list=takes_list, training=training)
    under("keras.layers", "in training," * training)(names, *operands, call=call, **options)


STEPS, PHOTO = x(2, 6, 4), x(2, 8, 8, 3, low=0, high=255)
IDS, WAVE = given([[3, 0, 12], [7, 7, 1]], tf.int64), x(2, 96, low=-1, high=1)

add("Dense SimpleRNN GRU LSTM", [3], STEPS)
add("Bidirectional", [lambda: keras.layers.GRU(3, return_sequences=True)], STEPS)
add("TimeDistributed", [lambda: keras.layers.Dense(3)], STEPS)
add("SpectralNormalization", [lambda: keras.layers.Dense(3)], STEPS)
add("EinsumDense", ["abc,cde->abde", (None, 2, 3)], STEPS)
add("Embedding", [13, 2], IDS, mask_zero=True)
add(
    "PReLU ELU LeakyReLU ReLU Softmax Flatten Masking BatchNormalization LayerNormalization",
    [],
    STEPS,
)
add("RMSNormalization UnitNormalization", [], STEPS)
add("GroupNormalization", [2], STEPS)
add("RepeatVector", [2], M)
add("Permute", [(2, 1)], STEPS)
add(
    "Add Average Concatenate Maximum Minimum Multiply Subtract Attention AdditiveAttention",
    [],
    STEPS,
    STEPS,
    takes_list=True,
)
add("Dot", [2], STEPS, STEPS, takes_list=True, normalize=True)
add("MultiHeadAttention", [2, 3], STEPS, STEPS)
add("GroupQueryAttention", [3, 4, 2], STEPS, STEPS)
for _n, _operand in enumerate((STEPS, IMAGE, VOLUME), 1):
    add(f"Conv{_n}D Conv{_n}DTranspose", [2, 3, 2, "same"], _operand)
    add(f"MaxPooling{_n}D AveragePooling{_n}D UpSampling{_n}D", [2], _operand)
    add(f"AdaptiveMaxPooling{_n}D AdaptiveAveragePooling{_n}D", [3], _operand)
    add(f"ZeroPadding{_n}D Cropping{_n}D", [1], _operand)
    add(f"GlobalMaxPooling{_n}D GlobalAveragePooling{_n}D", [], _operand)
    add(f"ConvLSTM{_n}D", [2, 2], x(2, 3, *[3] * _n, 2))
add("SeparableConv1D DepthwiseConv1D", [2, 2], STEPS)
add("SeparableConv2D DepthwiseConv2D", [2, 2], IMAGE)
add("Resizing CenterCrop", [5, 4], PHOTO)
add("Rescaling", [1 / 255], PHOTO)
add(
    "AutoContrast Equalization Solarization ContrastLimitedAdaptiveHistogramEqualization", [], PHOTO
)
add("MelSpectrogram", [32, 16], WAVE, num_mel_bins=4)
add("STFTSpectrogram", ["log", 32, 16], x(2, 96, 1), window=None)
add("Discretization", [[-1.0, 0.5]], M)
add("CategoryEncoding", [13], ids(IDS.values), output_mode="count")
add("Hashing", [100], IDS)
add("Hashing", [100], IDS, salt=[133, 137], mask_value=0, output_mode="multi_hot")
add(
    "HashedCrossing", [50], given([3, 0, 12], tf.int64), given([1, 5, 5], tf.int64), takes_list=True
)
add(
    "Dropout SpatialDropout1D AlphaDropout GaussianDropout GaussianNoise",
    [0.3],
    STEPS,
    seed=1,
    training=True,
)
add(
    "RandomFlip RandomInvert RandomGrayscale RandomErasing RandomPerspective",
    [],
    PHOTO,
    seed=1,
    training=True,
)
add(
    "RandomBrightness RandomContrast RandomRotation RandomZoom RandomHue RandomSaturation "
    "RandomShear RandomSharpness RandomGaussianBlur",
    [0.3],
    PHOTO,
    seed=1,
    training=True,
)
add("RandomTranslation", [0.2, 0.2], PHOTO, seed=1, training=True)
add("RandomCrop", [5, 4], PHOTO, seed=1, training=True)
