"""Reads the configuration file into `Settings`."""

import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from agent.service.config.messages import explain_invalid, explain_syntax
from agent.service.config.secrets import read_secret
from agent.service.config.settings import (
    DEFAULT_DIRECTORY,
    ConfigError,
    DomainTable,
    PushSettings,
    Settings,
    Table,
)
from agent.service.config.values import Paths, Texts, parse_path

_MAX_FILE_SIZE = 1 << 20

_Schema = TypeVar("_Schema", bound=Table)


def read_settings(file: Path, directory: Path = DEFAULT_DIRECTORY) -> Settings:
    """`directory` is for a file that names none. Relative paths start from the file's folder."""
    try:
        document = _read_toml(file)
        settings = _convert_document(document, file.absolute().parent)
        _check_files(settings)
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{file}: {error}") from None
    if "directory" in document:
        return settings
    return msgspec.structs.replace(settings, directory=directory)


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            content = stream.read(_MAX_FILE_SIZE + 1)
        if len(content) > _MAX_FILE_SIZE:
            raise ValueError("it is over the limit of 1 MiB")
        return tomllib.loads(content)
    except FileNotFoundError:
        raise ValueError("there is no such file. `install-service` writes one") from None
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(explain_syntax(str(error), content)) from None


def _convert_document(document: dict[str, Any], folder: Path) -> Settings:
    """Inner tables go first, one by one, since msgspec's errors do not say which guest's it was."""
    guests = document.get("domain", {})
    if not isinstance(guests, dict) or not all(isinstance(t, dict) for t in guests.values()):
        raise ValueError(
            'domain: name guests with domains = ["NAME"], and give one its own settings under '
            '[domain."NAME"]'
        )
    for name, table in guests.items():
        guests[name] = _convert(table, DomainTable, f'domain."{name}".', folder)
    if "push" in document:
        push = document["push"] if isinstance(document["push"], dict) else {}
        document["push"] = _convert(push, PushSettings, "push.", folder)
    return _convert(document, Settings, "", folder)


def _convert(table: dict[str, Any], schema: type[_Schema], prefix: str, folder: Path) -> _Schema:
    def parse(kind: Any, value: object) -> object:
        if kind is Paths:
            return Paths(parse_path(item, folder) for item in Texts.parse(value))
        return parse_path(value, folder) if kind is Path else kind.parse(value)

    try:
        return msgspec.convert(table, schema, dec_hook=parse)
    except msgspec.ValidationError as error:
        raise ValueError(prefix + explain_invalid(str(error), table, schema)) from None


def _check_files(settings: Settings) -> None:
    files = msgspec.structs.asdict(settings)
    if settings.push:
        files |= {f"push.{k}": v for k, v in msgspec.structs.asdict(settings.push).items()}
    for key in ("token_file", "push.token_file", "push.password_file"):
        if file := files.get(key):
            read_secret(file, key)
    for key in ("cert_file", "key_file", "xen_syms", "push.ca_file"):
        if (file := files.get(key)) and not (file.is_file() and os.access(file, os.R_OK)):
            raise ValueError(f"{key}: cannot read {file}. Check its path")
