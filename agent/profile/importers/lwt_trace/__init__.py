"""Reads the Lwt traces that mirage-profile writes.

Every report asks `is_trace`, so this module loads none of the parser.
"""

from pathlib import Path

# CTF's magic number, then the UUID of mirage-profile's event layout.
MAGIC = bytes.fromhex("c11ffcc1 05883b8d521a487bb397456ab150680c")


def is_trace(path: Path) -> bool:
    # Looking into a pipe would take bytes away from whoever reads it next.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC
