import gc
import os
import sys

import pytest

os.environ.update(CUDA_VISIBLE_DEVICES="-1", KERAS_BACKEND="tensorflow", TF_ENABLE_ONEDNN_OPTS="0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the long sweeps too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("slow"):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def older_objects_are_not_scanned_again():
    """TFLite's converter asks for full collections, which otherwise take most of its time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_global_seed_is_left_behind():
    yield
    tf = sys.modules.get("tensorflow")
    if tf and tf.compat.v1.random.get_seed(None) != (None, None):
        tf.random.set_seed(None)
