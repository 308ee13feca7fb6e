"""Runs the host's commands in dom0. Each virtio port serves one client at a time.

A message is one line of JSON: [job, kind, value], with bytes in base64. Lines let both sides find
their place again after a client dies half-way through a message.
"""

import base64
import json
import os
import queue
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from tests.lab.dom0 import preloaded

PORTS = 4


def in_background(function, *arguments):
    threading.Thread(target=function, args=arguments).start()


def _execute(argv, env, cwd):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(argv, env=os.environ | env, cwd=cwd, start_new_session=True, **pipes)


def _fork_or_execute(argv, env, cwd):
    return (preloaded.Fork if preloaded.can_start(argv) else _execute)(argv, env, cwd)


class Port:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.write_lock = threading.Lock()
        self.jobs = {}

    def serve(self):
        while True:
            self.send(None, "hello", None)  # A write blocks until a client is connected.
            with open(self.descriptor, "rb", closefd=False) as lines:
                for line in lines:
                    with suppress(json.JSONDecodeError):
                        job, kind, value = json.loads(line)
                        getattr(self, f"on_{kind}")(job, value)
            self.kill_all()

    def send(self, job, kind, value):
        data = json.dumps([job, kind, value]).encode() + b"\n"
        with self.write_lock:
            while data:
                data = data[os.write(self.descriptor, data) :]

    def on_start(self, job, request):
        start = _execute if request.pop("fresh") else _fork_or_execute
        try:
            process = start(**request)
        except OSError as error:
            self.send(job, "failed", str(error))
            return
        inbox = queue.SimpleQueue()
        self.jobs[job] = (process, inbox)
        self.send(job, "pid", process.pid)
        in_background(self.feed, process.stdin, inbox)
        in_background(self.forward, job, "stdout", process.stdout)
        in_background(self.forward, job, "stderr", process.stderr)
        in_background(self.reap, job, process, inbox)

    def on_stdin(self, job, data):
        if job in self.jobs:
            self.jobs[job][1].put(data and base64.b64decode(data))

    def on_signal(self, job, request):
        if job in self.jobs:
            with suppress(ProcessLookupError):
                kill = os.killpg if request["group"] else os.kill
                kill(self.jobs[job][0].pid, request["number"])

    def on_reset(self, job, _):
        self.kill_all()
        self.send(job, "returncode", 0)

    def on_reload(self, job, _):
        self.kill_all()
        preloaded.forget_imports()
        self.send(job, "returncode", 0)

    def kill_all(self):
        """Kill the jobs and their descendants, which may have process groups of their own."""
        sessions = {process.pid for process, _ in self.jobs.values()}
        self.jobs.clear()
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError):
                if {int(entry.name), os.getsid(int(entry.name))} & sessions:
                    os.kill(int(entry.name), signal.SIGKILL)

    def feed(self, pipe, inbox):
        with suppress(BrokenPipeError), pipe:
            for data in iter(inbox.get, None):
                pipe.write(data)
                pipe.flush()

    def forward(self, job, name, pipe):
        with pipe:
            while data := pipe.read1(65536):
                self.send(job, name, base64.b64encode(data).decode())
        self.send(job, "closed", name)

    def reap(self, job, process, inbox):
        self.send(job, "returncode", process.wait())
        inbox.put(None)


def main():
    while len(devices := list(Path("/dev").glob("vport*"))) < PORTS:
        time.sleep(0.1)
    for device in devices:
        in_background(Port(os.open(device, os.O_RDWR)).serve)
    threading.Event().wait()  # Python starts no new thread once the main one has ended.


if __name__ == "__main__":
    main()
