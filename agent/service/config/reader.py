"""Reads the configuration file, and refuses a wrong key or value with its name and a likely fix."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.service.config import values
from agent.service.config.secrets import read_secret
from agent.service.config.settings import (
    DEFAULT_DIRECTORY,
    ConfigError,
    PushSettings,
    Settings,
    is_loopback,
)
from agent.targets.xen.counters.events import parse_events

_Keys = Mapping[str, Callable[[object], Any]]

_LARGEST_FILE = 1 << 20
# Pyroscope takes nothing older than an hour, and a window is sent only when it is over.
_LONGEST_PUSHED_MINUTES = 10

_RATE_KEYS: _Keys = {"freq": values.frequency, "budget": values.share}
_TOP_KEYS: _Keys = {
    "domains": values.texts,
    **_RATE_KEYS,
    "events": values.texts,
    "period": values.count,
    "xen_syms": values.path,
    "window": values.duration("100ms", "1h"),
    "directory": values.path,
    "keep": values.duration("1s", "36500d"),
    "max_size": values.size,
    "listen": values.address,
    "token_file": values.path,
    "allowed_hosts": values.texts,
    "cert_file": values.path,
    "key_file": values.path,
}
_DOMAIN_KEYS: _Keys = {
    **_RATE_KEYS,
    "elf": values.path,
    "debug_dirs": values.paths,
    "symbols": values.paths,
}
_PUSH_KEYS: _Keys = {
    "url": values.url,
    "tenant": values.word,
    "token_file": values.path,
    "username": values.word,
    "password_file": values.path,
    "ca_file": values.path,
    "labels": values.labels,
}
_PLACES = (
    (_TOP_KEYS, "It is host-wide: move it above the first [table]"),
    (_DOMAIN_KEYS, 'It belongs under [domain."NAME"]'),
    (_PUSH_KEYS, "It belongs under [push]"),
)
_OTHER_WORDS = {
    "frequency": "freq",
    "rate": "freq",
    "hz": "freq",
    "overhead": "budget",
    "interval": "window",
    "dir": "directory",
    "path": "directory",
    "retention": "keep",
    "size": "max_size",
    "address": "listen",
    "port": "listen",
    "guests": "domains",
    "kernel": "elf",
    "image": "elf",
    "pyroscope": "push",
    "endpoint": "url",
    "token": "token_file",
    "password": "password_file",
}


def read_settings(file: Path, directory: Path = DEFAULT_DIRECTORY) -> Settings:
    """`directory` is for a file that names none. Relative paths start from the file's folder."""
    try:
        settings = _settings(_read_toml(file), file.absolute().parent, directory)
        _check_sampling(settings)
        _check_listener(settings)
        _check_files(settings)
        if settings.push:
            _check_push(settings.push, settings.window)
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{file}: {error}") from None
    return settings


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            content = stream.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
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
        raise ValueError(_explain_syntax(str(error), content)) from None


def _explain_syntax(message: str, content: str) -> str:
    """Names the key, but never repeats the line, in which someone may have put a secret."""
    place = re.search(r"at line (\d+)", message)
    line = content.split("\n")[int(place[1]) - 1 if place else -1]
    if re.match(r"\s*\[+domains\b", line):
        return f'{message}. A guest\'s table is headed [domain."NAME"], without the s'
    if (key := re.match(r"\s*(\w+)\s*[=:]", line)) and "overwrite" in message:
        return f"{key[1]}: it is given twice. {message}"
    start = f"{key[1]}: " if key else ""
    if "\N{NO-BREAK SPACE}" in line:
        return f"{start}{message}. The line has a no-break space: type an ordinary one"
    return f'{start}{message}. This is TOML, where text goes in straight quotes: window = "15s"'


def _settings(document: dict[str, Any], folder: Path, directory: Path) -> Settings:
    tables, push = document.pop("domain", {}), document.pop("push", None)
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise ValueError(
            'domain: name guests with domains = ["NAME"], and give one its own settings under '
            '[domain."NAME"]'
        )
    settings = replace(
        Settings(directory=directory),
        **_table(document, _TOP_KEYS, "", folder),
        domain={
            name: _table(table, _DOMAIN_KEYS, f'domain."{name}".', folder)
            for name, table in tables.items()
        },
    )
    if push is None:
        return settings
    given = _table(push, _PUSH_KEYS, "push.", folder) if isinstance(push, dict) else {}
    if "url" not in given:
        raise ValueError('push.url: it is missing. Under [push], write url = "https://HOST:4040"')
    return replace(settings, push=PushSettings(**given))


def _table(table: dict[str, Any], keys: _Keys, prefix: str, folder: Path) -> dict[str, Any]:
    parsed = {}
    for key, value in table.items():
        if key not in keys:
            raise ValueError(f"{prefix}{key}: there is no such key. {_hint(key, value, keys)}")
        try:
            parsed[key] = _anchored(keys[key](value), folder)
        except ValueError as error:
            raise ValueError(f"{prefix}{key}: {error}") from None
    return parsed


def _anchored(value: Any, folder: Path) -> Any:
    if type(value) is tuple:
        return tuple(_anchored(item, folder) for item in value)
    return folder / value if isinstance(value, Path) else value


def _hint(key: str, value: object, keys: _Keys) -> str:
    if keys is _DOMAIN_KEYS and isinstance(value, dict):
        return 'A name with a dot needs quotes: [domain."web.example"]'
    if place := next((place for others, place in _PLACES if key in others), None):
        return place
    known = [*keys, "domain", "push"] if keys is _TOP_KEYS else list(keys)
    close = difflib.get_close_matches(_OTHER_WORDS.get(key.lower(), key.lower()), known, 1)
    return f"Did you mean {close[0]}?" if close else f"The keys here are {', '.join(known)}"


def _check_sampling(settings: Settings) -> None:
    for name in settings.domain:
        if not re.search(r"[*?\[]", name) and not settings.wants(name):
            raise ValueError(f'domain."{name}": it is not among `domains`. Add it there')
    if settings.keep < settings.window:
        raise ValueError("keep: it is shorter than `window`, so nothing would be kept")
    if not settings.events and (settings.period or settings.xen_syms):
        key = "period" if settings.period else "xen_syms"
        raise ValueError(f"{key}: it applies only to `events`. The timer's rate is `freq`")
    for key, period in (("events", None), ("period", settings.period)):
        try:
            parse_events(settings.events, period)
        except AgentError as error:
            raise ValueError(f"{key}: {error}") from None


def _check_listener(settings: Settings) -> None:
    if bool(settings.cert_file) != bool(settings.key_file):
        raise ValueError("cert_file and key_file go together. Give both, or neither")
    for host in settings.allowed_hosts:
        if "/" in host or host.count(":") == 1:
            raise ValueError(f"allowed_hosts: leave the scheme and the port out of {host}")
    if settings.token_file:
        read_secret(settings.token_file, "token_file")
    elif settings.listen and not is_loopback(settings.listen.host):
        raise ValueError(
            f"listen: {settings.listen} can be reached from other machines, so it needs a token. "
            "Put one in a file, and name that with token_file"
        )


def _check_files(settings: Settings) -> None:
    files = {key: getattr(settings, key) for key in ("cert_file", "key_file", "xen_syms")}
    files["push.ca_file"] = settings.push and settings.push.ca_file
    for key, file in files.items():
        if file and not (file.is_file() and os.access(file, os.R_OK)):
            raise ValueError(f"{key}: cannot read {file}. Check its path")


def _check_push(push: PushSettings, window: int) -> None:
    if bool(push.username) != bool(push.password_file):
        raise ValueError("push.username and push.password_file go together. Give both, or neither")
    if push.token_file and push.password_file:
        raise ValueError("push.token_file: give either this or a username and password_file")
    if window > _LONGEST_PUSHED_MINUTES * 60 * SECOND:
        raise ValueError(f"window: with [push] it may be at most {_LONGEST_PUSHED_MINUTES}m")
    url = urlsplit(push.url)
    if push.ca_file and url.scheme != "https":
        raise ValueError("push.ca_file: it needs a url that starts with https://")
    if secret_file := push.token_file or push.password_file:
        read_secret(secret_file, "push.token_file" if push.token_file else "push.password_file")
        if url.scheme != "https" and not is_loopback(url.hostname or ""):
            raise ValueError("push.url: credentials would travel in the clear. Use https://")
