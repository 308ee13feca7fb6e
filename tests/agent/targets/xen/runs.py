"""Runs the agent in the lab's dom0, and reads what it left on this side."""

import io
import json
import signal

from agent.formats import FORMATS, Options
from agent.profile.load import load_profile

RECORDING = "/work/run.unikprof"
_UNTIL_SAMPLING = """
for _ in $(seq 1200); do
    [ -n "$(cat /proc/$0/task/*/children)" ] && exit
    [ -d /proc/$0 ] || exit 1
    sleep 0.05
done; exit 1
"""
_CPU_TIME = """
import sys
from agent.targets.xen.host import open_xen
from hypercall.domains import get_domain
print(get_domain(open_xen(), int(sys.argv[1])).cpu_time)
"""


def command(domain, *options, output=RECORDING):
    return [
        "unikprof-agent",
        "--domain",
        domain.name,
        *(("-o", output) if output else ()),
        *options,
    ]


def start(lab, domain, *options, output=RECORDING, **settings):
    """Returns once the sampler's process exists."""
    agent = lab.start(*command(domain, *options, output=output), **settings)
    lab.run("sh", "-c", _UNTIL_SAMPLING, agent.pid)
    return agent


def stop(agent, number=signal.SIGINT):
    agent.send_signal(number)
    return agent.finish()


def cpu_time(lab, domain):
    """In nanoseconds, which `xl list` does not show."""
    return int(lab.run("python3", "-c", _CPU_TIME, domain.id).stdout)


def report(lab, path=RECORDING, **selection):
    """The JSON report, rendered here with no ELF and no Xen."""
    return report_of(lab.read(path), **selection)


def report_of(recording, **selection):
    from agent.profile.filters import Filters, apply_filters

    stream = io.BytesIO()
    profile = apply_filters(load_profile([io.BytesIO(recording)]), Filters(**selection))
    FORMATS["json"].write(profile, stream, Options(limit=0))
    return json.loads(stream.getvalue())


def shares(report, names, figure="total_weight"):
    """Each function's share of the whole profile, callees included."""
    event = report["events"][0]
    whole = event["weight" if figure == "total_weight" else "samples"]
    found = {row["name"]: row[figure] / whole for row in event["rows"]}
    return {name: found.get(name, 0) for name in names}
