"""Reading a model's protos from binary or text files."""

import os
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2

from tfx_passes.errors import ModelError, first_line
from tfx_passes.formats.disk.locating import graph_file


def read_message(file: Path, message: Any) -> Any:
    """Fill ``message`` from ``file``, which is text if it ends in ``.pbtxt``."""
    try:
        if file.suffix.lower() == ".pbtxt":
            text_format.Parse(file.read_text(encoding="utf-8-sig"), message)
        else:
            message.ParseFromString(file.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {str(file)!r}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"{str(file)!r} is not UTF-8 text; save it as such") from None
    except (text_format.Error, RecursionError) as error:
        kind = message.DESCRIPTOR.name
        raise ModelError(f"{str(file)!r} is no {kind} in text form: {first_line(error)}") from None
    except DecodeError:
        raise ModelError(
            f"{str(file)!r} is truncated or damaged; copy or export the model again"
        ) from None
    return message


def read_serving_graph(folder: Path) -> tuple[Any, Any]:
    """A folder's SavedModel proto, and its only MetaGraph or the one tagged just ``serve``."""
    if not os.path.exists(folder):
        raise ModelError(f"{str(folder)!r} does not exist; give the folder of a SavedModel")
    if (file := graph_file(folder)) is None:
        raise ModelError(
            f"{str(folder)!r} is not a SavedModel: it has no saved_model.pb; give the folder that "
            "tf.saved_model.save or model.export wrote, or a .keras, .h5, .tflite, .pb or "
            ".pbtxt file"
        )
    proto = read_message(file, saved_model_pb2.SavedModel())
    graphs = list(proto.meta_graphs)
    if not graphs:
        raise ModelError(f"{str(file)!r} is empty or truncated; export it again")
    serving = [graph for graph in graphs if list(graph.meta_info_def.tags) == ["serve"]]
    if len(graphs) > 1 and not serving:
        tags = "; ".join(",".join(graph.meta_info_def.tags) for graph in graphs)
        raise ModelError(
            f"{str(folder)!r} has several MetaGraphs ({tags!r}) and none is tagged just 'serve'; "
            "export the one to transform on its own"
        )
    return proto, (serving or graphs)[0]
