import re
from importlib import resources
from pathlib import Path

import pytest
from msgspec.structs import replace

from agent.base.units import SECOND
from agent.service.config.reader import read_settings
from agent.service.config.settings import ConfigError, Settings

EXAMPLE = """\
domains = ["mirage-*"]        # nothing is profiled unless it is named
freq = 49
window = "30s"
directory = "/srv/profiles"
keep = "2d"
max_size = "1.5GB"
listen = "127.0.0.1:9464"

[domain.mirage-web]
freq = 499
elf = "images/web.xen"

[domain."mirage-*"]
freq = 19
budget = "off"
"""
SHIPPED = resources.files("agent.service.systemd").joinpath("agent.toml").read_text()


@pytest.fixture
def read(tmp_path):
    def read(content):
        file = tmp_path / "agent.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_settings(file)

    (tmp_path / "secret").write_text("hunter2\n")
    return read


def test_every_value_is_read(read):
    assert replace(read(EXAMPLE), domain={}) == Settings(
        domains=("mirage-*",),
        freq=49,
        window=30 * SECOND,
        directory=Path("/srv/profiles"),
        keep=2 * 86_400 * SECOND,
        max_size=1_500_000_000,
        listen=("127.0.0.1", 9464),
    )


def test_a_guests_own_table_wins_over_a_pattern(read, tmp_path):
    settings = read(EXAMPLE)
    web, dns = settings.for_guest("mirage-web"), settings.for_guest("mirage-dns")
    assert (web.freq, web.budget, web.elf) == (499, None, tmp_path / "images/web.xen")
    assert (dns.freq, dns.elf) == (19, None)


def test_by_default_nothing_is_profiled_served_or_sent(read):
    settings = read(SHIPPED)
    assert settings == read("") == Settings()
    assert not settings.wants("mirage-web")
    assert (settings.listen, settings.push, settings.budget) == (None, None, 0.02)


def test_the_shipped_comments_show_the_defaults_and_valid_keys(read):
    defaults = SHIPPED[: SHIPPED.index("# Serve /metrics")]
    assert read(re.sub(r"(?m)^#(?=\w)", "", defaults)) == Settings()
    everything = re.sub(r"(?m)^#(?=[\w[])", "", SHIPPED).replace("= []", '= ["mirage-*"]')
    settings = read(re.sub(r'"(/etc/unikprof/|/boot/).*"', '"secret"', everything))
    assert settings.push.labels == {"region": "eu"}
    assert settings.for_guest("mirage-web").freq == 499


@pytest.mark.parametrize("start, ending", [("\ufeff", "\n"), ("", "\r\n"), ("\n\n", "  \r")])
def test_a_file_as_editors_save_it(read, start, ending):
    assert read(start + EXAMPLE.replace("\n", ending)) == read(EXAMPLE)


@pytest.mark.parametrize(
    "line, field, value",
    [
        ('domains = "web"', "domains", ("web",)),
        ('freq = "999 Hz"', "freq", 999),
        ('max_size = "2 GiB"', "max_size", 2 << 30),
        ('max_size = "500M"', "max_size", 500_000_000),
        ('budget = "0.5 %"', "budget", 0.005),
        ('listen = "localhost:80"', "listen", ("127.0.0.1", 80)),
        ('listen = "[::1]:9464"', "listen", ("::1", 9464)),
    ],
)
def test_other_spellings(read, line, field, value):
    assert getattr(read(line), field) == value


@pytest.mark.parametrize("off", ["false", '"off"'])
def test_a_budget_that_is_off_can_be_set_for_one_guest(read, off):
    settings = read(f'domains = ["*"]\nbudget = {off}\n[domain.web]\nbudget = "1%"')
    assert (settings.for_guest("dns").budget, settings.for_guest("web").budget) == (None, 0.01)


@pytest.mark.parametrize(
    "content, message",
    [
        ("frequency = 99", "frequency: there is no such key. Did you mean freq?"),
        ('max-size = "2GB"', "Did you mean max_size?"),
        ("zzz = 1", "The keys here are domains, freq"),
        ('domain = ["web"]', 'name guests with domains = ["NAME"]'),
        ('domains = "a, b"', 'Write ["a", "b"]'),
        ("domains = [7]", "domains: expected a list of texts"),
        ('domains = ["a"]\n[domains.a]\nfreq = 9', "without the s"),
        ('domains = ["a"]\n[domain.b]\nfreq = 9', 'domain."b": it is not among `domains`'),
        ('domains = ["*"]\n[domain.a.b]\nfreq = 9', "A name with a dot needs quotes"),
        (
            'domains = ["a"]\n[domain.a]\nevents = ["cycles"]',
            "events: there is no such key. It is host-wide",
        ),
        ('domains = ["a"]\n[domain.a]\nfreq = 0', "domain.\"a\".freq: '0' is not"),
        ('elf = "a.xen"', 'It belongs under [domain."NAME"]'),
        ("freq = 0", "freq: '0' is not a whole number from 1 to 10000"),
        ("freq = true", "freq: 'true' is not"),
        ("freq = 9\nfreq = 10\n", "freq: it is given twice"),
        ("freq =\xa099", "no-break space"),
        ("window = 15s", "window: "),
        ('window = "2h"', "not between 100ms and 1h"),
        ("keep = 7", "keep: 7 has no unit"),
        ('keep = "5s"', "shorter than `window`"),
        ("max_size = 2", "Give a unit"),
        ('max_size = "2,5GB"', "is not a size"),
        ("budget = 0.5", 'Try "2%"'),
        ('directory = "~/profiles"', "Write the whole path"),
        ('events = ["cylces"]', "events: there is no event 'cylces'. Did you mean cycles?"),
        ('events = ["cycles"]\nperiod = 10', "period: the period for cycles must be from"),
        ("period = 1000000", "applies only to `events`"),
        ("listen = 9464", 'Try "127.0.0.1:9464"'),
        ('listen = ":9464"', "is not an IP address and a port"),
        ('listen = "0.0.0.0:9464"', "needs a token"),
        ('listen = "[::]:9464"', "needs a token"),
        ('cert_file = "secret"', "go together"),
        ('cert_file = "nowhere"\nkey_file = "secret"', "cert_file: cannot read"),
        ('allowed_hosts = ["xen1.example.org:9464"]', "leave the scheme and the port out"),
        ("[push]\ntenant = 7", "push.url: it is missing"),
        ('[push]\nurl = "store:4040"', "push.url: expected the address"),
        ('[push]\nurl = "http://store.invalid"\ntoken_file = "secret"', "in the clear"),
        ('[push]\nurl = "https://store.invalid"\nusername = "me"', "go together"),
        ('[push]\nurl = "https://store.invalid"\nlabels = { a-b = "c" }', "not a label's name"),
        ('window = "1h"\n[push]\nurl = "https://store.invalid"', "at most 10m"),
        ("freq = 99".encode("utf-16"), "Save it as UTF-8"),
        pytest.param("#" * (2 << 20), "limit of 1 MiB", id="huge"),
        pytest.param("domains = " + "[" * 100_000, "nested", id="deep"),
    ],
)
def test_a_mistake_is_named(read, content, message):
    with pytest.raises(ConfigError) as caught:
        read(content)
    assert "agent.toml: " in str(caught.value)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        'token = "hunter2"',
        "token = hunter2",
        'token_file = "hunter2"',
        '[push]\nurl = "https://me:hunter2@store.invalid"',
        '[push]\nurl = "https://store.invalid/?key=hunter2"',
        '[push]\nurl = "https://store.invalid"\npassword = "hunter2"',
    ],
)
def test_a_secret_in_the_wrong_place_is_refused_and_not_repeated(read, content):
    with pytest.raises(ConfigError, match=r"token|password") as caught:
        read(content)
    assert "hunter2" not in str(caught.value).partition("agent.toml")[2]
