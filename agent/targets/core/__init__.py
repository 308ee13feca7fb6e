"""The file that `xl dump-core` writes, as a target."""
