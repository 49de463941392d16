"""How a backend runs a SavedModel, with the consumer's stock tools alone."""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tfx_passes.formats.disk.protos import read_serving_graph
from tfx_passes.rewriting.given import Arrays

Run = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Runtime:
    """A runtime, with the converter that leads to it. Its extra in setup.py has its name."""

    name: str
    title: str
    open: Callable[[Path, Sequence[str]], list[Run]]  # A function for each signature.
    modules: tuple[str, ...] = ()
    widens_integers: bool = False  # Its integer results may have more bits than TensorFlow's.
    # Python code for users: it opens {file} at {signature}, and gets the outputs for {feed}.
    opening: tuple[str, ...] = ()
    calling: str = ""

    def missing_modules(self) -> list[str]:
        return [name for name in self.modules if importlib.util.find_spec(name) is None]


def tags_of(path: Path) -> list[str]:
    return list(read_serving_graph(path)[1].meta_info_def.tags)
