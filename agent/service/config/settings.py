"""The configuration file's schema: a struct for each table, and the rules between its keys."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct, field, structs

from agent.base.errors import AgentError
from agent.service.config import values
from agent.targets.xen.counters.events import parse_events

DEFAULT_FILE = Path("/etc/unikprof/agent.toml")
DEFAULT_DIRECTORY = Path("/var/lib/unikprof")

# Pyroscope takes nothing older than an hour, and a window is sent only when it is over.
_MAX_PUSHED_WINDOW = "10m"


class ConfigError(AgentError):
    """Starting again will not help until someone changes a file."""


class GuestSettings(Struct, frozen=True):
    """What applies to one guest, once the tables that match it are merged."""

    freq: int
    budget: float | None
    elf: Path | None = None
    debug_dirs: tuple[Path, ...] = ()
    symbols: tuple[Path, ...] = ()
    sysroot: Path | None = None

    @property
    def code(self) -> tuple[object, ...]:
        """The settings that cannot change while a guest is being sampled."""
        return self.elf, self.debug_dirs, self.symbols, self.sysroot


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """Its fields are named after the file's keys."""


class DomainTable(Table, frozen=True):
    freq: values.Frequency | None = None
    budget: values.Share | None = None
    elf: Path | None = None
    debug_dirs: values.Paths | None = None
    symbols: values.Paths | None = None
    sysroot: Path | None = None


class PushSettings(Table, frozen=True):
    url: values.Url
    tenant: values.Word | None = None
    token_file: Path | None = None
    username: values.Word | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    labels: values.Labels = field(default_factory=values.Labels)
    await_stacks: bool = False

    def __post_init__(self) -> None:
        url = urlsplit(self.url)
        if bool(self.username) != bool(self.password_file):
            raise ValueError("username and push.password_file go together. Give both, or neither")
        if self.token_file and self.password_file:
            raise ValueError("token_file: give either this or a username and password_file")
        if url.scheme != "https":
            if self.ca_file:
                raise ValueError("ca_file: it needs a url that starts with https://")
            if (self.token_file or self.password_file) and not is_loopback(url.hostname or ""):
                raise ValueError("url: credentials would travel in the clear. Use https://")


class Settings(Table, frozen=True):
    domains: values.Texts = values.Texts()
    freq: values.Frequency = values.Frequency(99)
    budget: values.Share = values.Share.parse("2%")
    events: values.Texts = values.Texts()
    period: values.Count | None = None
    xen_syms: Path | None = None
    window: values.WindowLength = values.WindowLength.parse("15s")
    directory: Path = DEFAULT_DIRECTORY
    keep: values.Duration = values.Duration.parse("7d")
    max_size: values.Size = values.Size.parse("2GB")
    listen: values.Address | None = None
    token_file: Path | None = None
    allowed_hosts: values.Texts = values.Texts()
    cert_file: Path | None = None
    key_file: Path | None = None
    domain: dict[str, DomainTable] = field(default_factory=dict)
    push: PushSettings | None = None

    def __post_init__(self) -> None:
        self._check_sampling()
        self._check_listener()

    def wants(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.domains)

    def unmatched(self, names: Collection[str]) -> list[str]:
        """The items of `domains` that fit none of these."""
        return [item for item in self.domains if not any(_matches(name, item) for name in names)]

    def for_guest(self, name: str) -> GuestSettings:
        """Tables apply in the order of the file, and the one with the exact name comes last."""
        merged = GuestSettings(self.freq, self.budget)
        for pattern in sorted(self.domain, key=lambda pattern: pattern == name):
            if _matches(name, pattern):
                table = structs.asdict(self.domain[pattern]).items()
                merged = structs.replace(merged, **{k: v for k, v in table if v is not None})
        return structs.replace(merged, freq=int(merged.freq), budget=merged.budget or None)

    def _check_sampling(self) -> None:
        for name in self.domain:
            if not re.search(r"[*?\[]", name) and not self.wants(name):
                raise ValueError(f'domain."{name}": it is not among `domains`. Add it there')
        if self.keep < self.window:
            raise ValueError("keep: it is shorter than `window`, so nothing would be kept")
        if self.push and self.window > values.Duration.parse(_MAX_PUSHED_WINDOW):
            raise ValueError(f"window: with [push] it may be at most {_MAX_PUSHED_WINDOW}")
        if not self.events and (self.period or self.xen_syms):
            key = "period" if self.period else "xen_syms"
            raise ValueError(f"{key}: it applies only to `events`. The timer's rate is `freq`")
        for key, period in (("events", None), ("period", self.period)):
            try:
                parse_events(self.events, period)
            except AgentError as error:
                raise ValueError(f"{key}: {error}") from None

    def _check_listener(self) -> None:
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("cert_file and key_file go together. Give both, or neither")
        for host in self.allowed_hosts:
            if "/" in host or host.count(":") == 1:
                raise ValueError(f"allowed_hosts: leave the scheme and the port out of {host}")
        if self.listen and not self.token_file and not is_loopback(self.listen[0]):
            raise ValueError(
                f"listen: {self.listen} can be reached from other machines, so it needs a token. "
                "Put one in a file, and name that with token_file"
            )


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
