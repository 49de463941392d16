import pytest
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfx_passes.formats.disk.wire import write_message


@pytest.mark.parametrize("name", ["several_signatures", "v1_training"])
def test_pieces_parse_as_the_whole(saved, name, tmp_path):
    data = (saved(name) / "saved_model.pb").read_bytes()
    write_message(SavedModel.FromString(data), tmp_path / "file")
    assert SavedModel.FromString((tmp_path / "file").read_bytes()) == SavedModel.FromString(data)
