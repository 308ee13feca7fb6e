"""The service in the lab's dom0, under its real systemd."""

from tests.agent.service.scraping import Scrape
from tests.waiting import wait_until

UNIT = "unikprof-agent"
CONFIG = "/etc/unikprof/agent.toml"
DIRECTORY = "/var/lib/unikprof"
LISTEN = "127.0.0.1:9464"

_DROP_IN = f"/etc/systemd/system/{UNIT}.service.d"
_REMOVE = f"""
systemctl stop {UNIT}; systemctl reset-failed {UNIT}
umount {DIRECTORY}
rm -rf /etc/unikprof {DIRECTORY} {_DROP_IN} /etc/systemd/system/{UNIT}.service
systemctl daemon-reload
"""


class Service:
    """Installed by `install-service`, and removed on leaving the block."""

    def __init__(self, lab, config, unit_settings=""):
        self.lab = lab
        self._config = config
        self._unit_settings = unit_settings

    def __enter__(self):
        self.lab.shell(f"ip link set lo up; mkdir -p {_DROP_IN}")
        self.lab.run("unikprof-agent", "install-service")
        self._write(f"{_DROP_IN}/test.conf", f"[Service]\n{self._unit_settings}\n")
        self.configure(self._config)
        self.lab.run("systemctl", "daemon-reload")
        self._since = f"@{self.lab.run('date', '+%s').stdout.strip()}"
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.journal())
        self.lab.shell(_REMOVE)

    def configure(self, config):
        self._write(CONFIG, f'listen = "{LISTEN}"\n{config}\n')

    def systemctl(self, *words, **options):
        return self.lab.run("systemctl", *words, UNIT, **options)

    def show(self, name):
        return self.systemctl("show", "--value", "-p", name).stdout.strip()

    def journal(self, *options):
        return self.lab.run(
            "journalctl", "-o", "cat", "-u", UNIT, "-S", self._since, *options
        ).stdout

    def get(self, page):
        return self.lab.run("wget", "-q", "-O", "-", f"http://{LISTEN}{page}", text=False).stdout

    def metrics(self):
        return Scrape(self.get("/metrics"))

    def samplers(self):
        return self.lab.run("pgrep", "-P", self.show("MainPID"), check=False).stdout.split()

    def wait_for_status(self, text):
        self.wait_until(lambda: self.show("StatusText").startswith(text))

    def wait_until(self, condition):
        return wait_until(condition, step=0.3)

    def _write(self, path, content):
        self.lab.run("sh", "-c", 'cat > "$0"', path, stdin=content.encode())
