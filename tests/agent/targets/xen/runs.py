"""Runs the agent in the lab's dom0, and reads what it left on this side."""

import io
import json
import signal
from contextlib import suppress

from agent.base.errors import AgentError
from agent.formats import FORMATS, Options
from agent.profile.load import load_profile
from tests.waiting import wait_until

RECORDING = "/work/run.unikprof"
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
    """Returns once it is sampling."""
    agent = lab.start(*command(domain, *options, output=output), **settings)
    wait_for(lab, agent, lambda report: report["sampling"]["ticks"], output)
    return agent


def wait_for(lab, agent, condition, path=RECORDING, step=0.5):
    """Waits until the report of what the agent has recorded so far meets the condition."""

    def met():
        ended = agent.finished
        with suppress(AgentError):  # It has not written its header yet.
            if condition(report_of(lab.run("cat", path, text=False, check=False).stdout)):
                return True
        if ended:
            raise agent.error("ended before it had recorded enough")
        return False

    wait_until(met, seconds=400, step=step)


def record(lab, domain, *options, until, step=0.5):
    """Records until the report meets a condition, which a fixed duration would leave to chance."""
    agent = lab.start(*command(domain, *options))
    wait_for(lab, agent, until, step=step)
    return stop(agent)


def has_samples(count):
    return lambda report: report["sampling"]["busy_samples"] >= count


def has_functions(names):
    return lambda report: functions(report) >= set(names)


def functions(report):
    return {row["name"] for event in report["events"] for row in event["rows"]}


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


def split_error(report, split):
    """How far any share is from the known one, by weight or by samples."""
    return max(
        abs(share - split[name])
        for figure in ("total_weight", "total_samples")
        for name, share in shares(report, split, figure).items()
    )
