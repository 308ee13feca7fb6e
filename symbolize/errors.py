"""What can be wrong with an image or a file of symbols."""


class ImageError(Exception):
    """A file cannot be used. The message names the file, the cause and what to try."""
