"""What can be wrong with an image or a file of symbols."""


class ImageError(Exception):
    """A file cannot be used. The message names the file, the cause and what to try."""


class CopyTooLargeError(ImageError):
    def __init__(self, capacity: int) -> None:
        super().__init__(
            f"the target's data refers to more than the {capacity >> 20} MiB that it has. Either "
            "it is damaged, or it grew as it was read; try again"
        )


class HeapError(ImageError):
    """OCaml's heap is not as the runtime leaves it between collections."""

    def __init__(self, fault: str) -> None:
        super().__init__(
            f"OCaml's heap cannot be read, because {fault}. It may be corrupt, or in the middle of "
            "a compaction; if the program still runs, try again"
        )
