"""Reads tokens and passwords from their files."""

import re
from pathlib import Path

from agent.service.config.settings import ConfigError

_MAX_LENGTH = 4096


def read_secret(file: Path, key: str) -> str:
    """Messages name the key and not the file, since the secret may have been typed in its place."""
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            secret = stream.read(2 * _MAX_LENGTH).strip()
    except OSError as error:
        raise ConfigError(f"{key}: cannot read the file that it names: {error.strerror}") from None
    if not re.fullmatch(f"[ -~]{{1,{_MAX_LENGTH}}}", secret):
        raise ConfigError(
            f"{key}: the file that it names must hold one line of up to {_MAX_LENGTH} ASCII "
            "characters"
        )
    return secret
