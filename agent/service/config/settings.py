"""What the configuration file says. Fields are named after its keys; times are in nanoseconds."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from agent.base.errors import AgentError
from agent.base.units import SECOND

DEFAULT_FILE = Path("/etc/unikprof/agent.toml")
DEFAULT_DIRECTORY = Path("/var/lib/unikprof")


class ConfigError(AgentError):
    """Starting again will not help until someone changes a file."""


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class GuestSettings:
    """What applies to one guest."""

    freq: int
    budget: float | None
    elf: Path | None = None
    debug_dirs: tuple[Path, ...] = ()
    symbols: tuple[Path, ...] = ()

    @property
    def code(self) -> tuple[Path | None, tuple[Path, ...], tuple[Path, ...]]:
        """The settings that cannot change while a guest is being sampled."""
        return self.elf, self.debug_dirs, self.symbols


@dataclass(frozen=True)
class PushSettings:
    url: str
    tenant: str = ""
    token_file: Path | None = None
    username: str = ""
    password_file: Path | None = None
    ca_file: Path | None = None
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    domains: tuple[str, ...] = ()
    freq: int = 99
    budget: float | None = 0.02
    events: tuple[str, ...] = ()
    period: int | None = None
    xen_syms: Path | None = None
    window: int = 15 * SECOND
    directory: Path = DEFAULT_DIRECTORY
    keep: int = 7 * 86_400 * SECOND
    max_size: int = 2 * 10**9
    listen: Address | None = None
    token_file: Path | None = None
    allowed_hosts: tuple[str, ...] = ()
    cert_file: Path | None = None
    key_file: Path | None = None
    domain: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each name or pattern, the fields of `GuestSettings` that it overrides."""
    push: PushSettings | None = None

    def wants(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.domains)

    def unmatched(self, names: Collection[str]) -> list[str]:
        """The items of `domains` that fit none of these."""
        return [item for item in self.domains if not any(_matches(name, item) for name in names)]

    def for_guest(self, name: str) -> GuestSettings:
        """Tables apply in the order of the file, and the one with the exact name comes last."""
        settings = GuestSettings(self.freq, self.budget)
        for pattern in sorted(self.domain, key=lambda pattern: pattern == name):
            if _matches(name, pattern):
                settings = replace(settings, **self.domain[pattern])
        return settings


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
