import functools

import pytest

from tests.formats.models import MODELS


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of a model in ``MODELS``, written when it is first asked for."""

    @functools.cache
    def folder(name):
        path = tmp_path_factory.mktemp(name) / "model"
        MODELS[name].write(str(path))
        return path

    return folder
