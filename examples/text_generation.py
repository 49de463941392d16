"""A language model from Hugging Face, with its whole decoding loop, as one checked .tflite file.

    pip install '.[tflite]' transformers==4.49.0 tf-keras
    python examples/text_generation.py

Later releases of transformers cannot load these weights into TensorFlow.
"""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["TF_USE_LEGACY_KERAS"] = "1"  # The models of transformers are written for Keras 2.

import tensorflow as tf
import transformers
from ai_edge_litert.interpreter import Interpreter

import tfx_passes

NAME = "distilbert/distilgpt2"
PROMPTS = ["Once upon a time, in a small village by the sea, there", "The best way to learn is"]
PROMPT_LENGTH, NEW_TOKENS = 16, 16


def main() -> None:
    model = transformers.TFAutoModelForCausalLM.from_pretrained(NAME)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    # `generate` sizes its cache while it is traced, so prompts are padded to one length.
    @tf.function(input_signature=[tf.TensorSpec([1, PROMPT_LENGTH], tf.int32)] * 2)
    def generate(input_ids, attention_mask):
        options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.pad_token_id}
        return {"tokens": model.generate(input_ids, attention_mask=attention_mask, **options)}

    def encode(prompt: str) -> dict:
        ids = tokenizer(prompt, padding="max_length", max_length=PROMPT_LENGTH, return_tensors="np")
        return {name: array.astype("int32") for name, array in ids.items()}

    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "generator.tflite")
        print(tfx_passes.convert(generate, file, inputs=[encode(PROMPTS[0])]), end="\n\n")
        # From here on, neither TensorFlow nor tfx-passes is needed.
        run = Interpreter(model_path=str(file)).get_signature_runner()
        for prompt in PROMPTS:
            (tokens,) = run(**encode(prompt))["tokens"]
            print(repr(tokenizer.decode(tokens, skip_special_tokens=True)))


if __name__ == "__main__":
    main()
