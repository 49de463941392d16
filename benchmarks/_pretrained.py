"""Exports models from Hugging Face as their users do: ``python _pretrained.py NAME FOLDER``."""

import os
import sys

os.environ["TF_USE_LEGACY_KERAS"] = "1"

import numpy as np
import tensorflow as tf
import transformers
from _samples import photos

NEW_TOKENS = 16
KEYS = ("input_ids", "attention_mask")


def _encoded(repository: str, texts: list[str], length: int, side: str = "right") -> dict:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    ids = tokenizer(texts, padding="max_length", max_length=length, return_tensors="np")
    return {key: ids[key].astype(np.int32) for key in KEYS}


def minilm():
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.TFAutoModel.from_pretrained(repository)
    inputs = _encoded(repository, ["How do I reset my password? " * 9], 128)
    return model, lambda **x: model(**x).last_hidden_state, inputs, [None, None]


def resnet50():
    """Its inputs are parts of scikit-image's photos, with their channels last."""
    model = transformers.TFResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"image": photos(1, seed=0)[0]}
    return model, lambda image: model(tf.transpose(image, [0, 3, 1, 2])).logits, inputs, None


def distilgpt2():
    repository = "distilbert/distilgpt2"
    model = transformers.TFAutoModelForCausalLM.from_pretrained(repository)
    inputs = _encoded(repository, ["Once upon a time, in a village by the sea, there"], 16, "left")
    options = {"max_new_tokens": NEW_TOKENS, "pad_token_id": model.config.eos_token_id}
    return model, lambda **x: model.generate(**x, **options), inputs, None


def t5(beams: int = 1):
    repository = "google-t5/t5-small"
    model = transformers.TFAutoModelForSeq2SeqLM.from_pretrained(repository)
    inputs = _encoded(repository, ["translate English to German: The garden is green."], 24)
    options = {"max_new_tokens": NEW_TOKENS, "num_beams": beams}
    return model, lambda **x: model.generate(**x, **options), inputs, None


def whisper():
    repository = "openai/whisper-tiny"
    model = transformers.TFWhisperForConditionalGeneration.from_pretrained(repository)
    chirp = np.sin(np.linspace(0, 200, 48_000) ** 2)
    extract = transformers.AutoFeatureExtractor.from_pretrained(repository)
    inputs = dict(extract(chirp, sampling_rate=16_000, return_tensors="np"))
    return model, lambda **x: model.generate(**x, max_new_tokens=NEW_TOKENS), inputs, None


MODELS = {
    "minilm": minilm,
    "resnet50": resnet50,
    "distilgpt2": distilgpt2,
    "t5": t5,
    "t5-beam": lambda: t5(beams=2),
    "whisper-tiny": whisper,
}


def export(name: str, folder: str) -> None:
    """Writes ``model`` and ``inputs.npz`` into the folder."""
    model, function, inputs, shape = MODELS[name]()
    specs = {key: tf.TensorSpec(shape or x.shape, x.dtype, key) for key, x in inputs.items()}
    root = tf.Module()
    root.weights = list(model.weights)
    serve = tf.function(lambda **x: {"y": function(**x)}).get_concrete_function(**specs)
    tf.saved_model.save(root, f"{folder}/model", serve)
    np.savez(f"{folder}/inputs.npz", **inputs)


if __name__ == "__main__":
    export(*sys.argv[1:])
