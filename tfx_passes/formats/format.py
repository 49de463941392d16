"""What a kind of stored model has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar


class FileFormat(ABC):
    """A model in a single file. It is read by making a SavedModel of it for a while."""

    suffixes: ClassVar[tuple[str, ...]]
    # The file does not say which tensors are its outputs, so the user may.
    takes_outputs: ClassVar[bool] = False

    @abstractmethod
    def export(self, file: Path, folder: Path, outputs: Collection[str], trust: bool) -> list[str]:
        """Write the new SavedModel ``folder``; return what the user should know of that.

        Code in the file is run only with ``trust``.
        """
