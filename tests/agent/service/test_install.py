import subprocess

import pytest
from click.testing import CliRunner

from agent.base.errors import AgentError
from agent.cli.main import cli
from agent.service.config.reader import read_settings

CONFIG, UNIT = "etc/unikprof/agent.toml", "etc/systemd/system/unikprof-agent.service"
# Out of 100. A unit with no sandbox gets 96.
MOST_EXPOSURE = 28


def install(root, *options):
    arguments = ["install-service", "--root", str(root), *options]
    return CliRunner().invoke(cli, arguments, catch_exceptions=False).output


def analyze(*arguments):
    return subprocess.run(
        ["systemd-analyze", *arguments], capture_output=True, text=True, check=False
    )


def test_it_names_the_guests_and_keeps_a_configuration_that_exists(tmp_path):
    assert "systemctl enable --now unikprof-agent" in install(
        tmp_path, "-D", "mirage-*", "-D", 'a"b'
    )
    assert "--domain was not used" in install(tmp_path, "-D", "other")
    assert read_settings(tmp_path / CONFIG).domains == ("mirage-*", 'a"b')


def test_a_unit_of_someone_elses_is_not_replaced(tmp_path):
    install(tmp_path)
    (tmp_path / UNIT).write_text("[Service]\n")
    with pytest.raises(AgentError, match="not written by this command"):
        install(tmp_path)
    assert (tmp_path / UNIT).read_text() == "[Service]\n"


def test_the_sandbox_opens_for_another_directory(tmp_path):
    install(tmp_path)
    assert "ReadWritePaths" not in (tmp_path / UNIT).read_text()
    (tmp_path / CONFIG).write_text('directory = "/srv/100% profiles"')
    install(tmp_path)
    assert 'ReadWritePaths="/srv/100%% profiles"\n' in (tmp_path / UNIT).read_text()
    assert (tmp_path / "srv/100% profiles").is_dir()


@pytest.mark.slow
def test_systemd_finds_the_unit_sound_and_tight(tmp_path):
    install(tmp_path)
    verified = analyze("verify", "--recursive-errors=no", tmp_path / UNIT)
    assert (verified.returncode, verified.stderr) == (0, "")
    scored = analyze("security", "--offline=true", f"--threshold={MOST_EXPOSURE}", tmp_path / UNIT)
    assert scored.returncode == 0, scored.stdout
