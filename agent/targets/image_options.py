"""What the user said about a target's code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from symbolize.image import Image, open_image


@dataclass
class ImageOptions:
    elf: Path | None = None
    debug_dirs: Sequence[Path] = ()
    symbol_files: Sequence[Path] = ()
    sysroot: Path | None = None
    """Where a copy of a Linux guest's files is."""
    _image: Image | None = None

    def load(self) -> Image | None:
        """The image that `elf` names. The file is read once."""
        if self.elf and not self._image:
            self._image = open_image(self.elf, self.debug_dirs)
        return self._image
