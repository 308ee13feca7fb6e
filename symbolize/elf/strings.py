"""Reads from a string table."""

MAX_NAME_LENGTH = 4096


def string_at(table: bytes, offset: int, limit: int = MAX_NAME_LENGTH) -> str:
    """The NUL-terminated text at `offset`, cut at `limit` bytes."""
    end = table.find(0, offset, offset + limit)
    return table[offset : end if end >= 0 else offset + limit].decode(errors="backslashreplace")
