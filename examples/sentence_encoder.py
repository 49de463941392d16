"""A sentence encoder from Hugging Face, with its pooling, as one checked .onnx file.

    pip install '.[onnx]' transformers==4.49.0 tf-keras
    python examples/sentence_encoder.py

Later releases of transformers cannot load these weights into TensorFlow.
"""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["TF_USE_LEGACY_KERAS"] = "1"  # The models of transformers are written for Keras 2.

import onnxruntime
import tensorflow as tf
import transformers

import tfx_passes

NAME = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "How do I reset my password?"
ANSWERS = ["Click 'Forgot login' to get a new one.", "The cat sleeps.", "Markets fell on Monday."]


def main() -> None:
    model = transformers.TFAutoModel.from_pretrained(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)

    # Any number of sentences, of any length. The names of the arguments become those of the inputs.
    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)] * 2)
    def embed(input_ids, attention_mask):
        hidden = model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = tf.cast(attention_mask, tf.float32)[..., None]
        return {"embedding": tf.math.l2_normalize(tf.reduce_sum(hidden * mask, 1), axis=1)}

    encoded = tokenizer([QUESTION, *ANSWERS], padding=True, return_tensors="np")
    inputs = {name: encoded[name].astype("int32") for name in ("input_ids", "attention_mask")}

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "encoder.onnx")
        print(tfx_passes.convert(embed, file, inputs=[inputs]))
        # From here on, neither TensorFlow nor tfx-passes is needed.
        (embeddings,) = onnxruntime.InferenceSession(file).run(["embedding"], inputs)

    print(f"\n{QUESTION}")
    for answer, similarity in zip(ANSWERS, embeddings[1:] @ embeddings[0], strict=True):
        print(f"  {similarity:5.2f}  {answer}")


if __name__ == "__main__":
    main()
