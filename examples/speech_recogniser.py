"""A speech recogniser from Hugging Face as one checked .onnx file, from samples to letters.

    pip install '.[onnx]' transformers==4.49.0 tf-keras
    python examples/speech_recogniser.py SPEECH.wav

The recording is English, with one channel of 16 bits at 16 kHz. Later releases of transformers
cannot load these weights into TensorFlow.
"""

import os
import sys
import tempfile
import wave
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["TF_USE_LEGACY_KERAS"] = "1"  # The models of transformers are written for Keras 2.

import numpy as np
import onnxruntime
import tensorflow as tf
import transformers

import tfx_passes

NAME = "facebook/wav2vec2-base-960h"


def main(recording: str) -> None:
    model = transformers.TFWav2Vec2ForCTC.from_pretrained(NAME)
    tokens = transformers.AutoTokenizer.from_pretrained(NAME).convert_ids_to_tokens(range(1, 32))
    letters = [ord(token) if token.isalpha() or token == "'" else ord(" ") for token in tokens]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int16)])
    def transcribe(samples):
        sound = tf.cast(samples[None], tf.float32)
        sound = (sound - tf.reduce_mean(sound)) / (tf.math.reduce_std(sound) + 1e-3)
        # The decoder wants time first, and the blank last.
        logits = tf.roll(tf.transpose(model(sound).logits, [1, 0, 2]), -1, axis=2)
        (best,), _ = tf.nn.ctc_beam_search_decoder(logits, tf.shape(logits)[:1], beam_width=8)
        return {"text": tf.gather(tf.constant(letters, tf.uint8), best.values)}

    with wave.open(recording) as reader:
        if reader.getparams()[:3] != (1, 2, 16_000):
            sys.exit(f"{recording} must have one channel of 16 bits at 16 kHz")
        inputs = {"samples": np.frombuffer(reader.readframes(reader.getnframes()), np.int16)}

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "recogniser.onnx")
        print(tfx_passes.convert(transcribe, file, inputs=[inputs]))
        # From here on, neither TensorFlow nor tfx-passes is needed.
        (text,) = onnxruntime.InferenceSession(file).run(["text"], inputs)

    print(f"\n{text.tobytes().decode()}")


if __name__ == "__main__":
    main(sys.argv[1])
