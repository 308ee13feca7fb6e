"""Starts Python commands in dom0 as forks of a process that has already imported the product.

Under emulation the agent's imports take seconds, which is longer than most tests need for all else.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import shutil
import sys

_CONTEXT = multiprocessing.get_context("forkserver")


def can_start(argv):
    return argv[0] == "unikprof-agent" or (argv[0] == "python3" and argv[1] in ("-c", "-m"))


def forget_imports():
    """The next command imports the product again."""
    multiprocessing.forkserver._forkserver._stop()


class Fork:
    """Has what the server needs of `subprocess.Popen`."""

    def __init__(self, argv, env, cwd):
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = (
            _CONTEXT.Pipe(duplex=False) for _ in range(3)
        )
        streams = stdin, stdout, stderr
        _CONTEXT.set_forkserver_preload(["__main__", "tests.lab.dom0.imports"])
        self._process = _CONTEXT.Process(target=_run, args=(argv, env, cwd, streams))
        self._process.start()
        self.pid = self._process.pid
        self.stdin = _as_file(to_stdin, "wb")
        self.stdout = _as_file(from_stdout, "rb")
        self.stderr = _as_file(from_stderr, "rb")
        for stream in streams:
            stream.close()

    def wait(self):
        self._process.join()
        return self._process.exitcode


def _as_file(connection, mode):
    with connection:
        return os.fdopen(os.dup(connection.fileno()), mode)


def _run(argv, env, cwd, streams):
    os.setsid()
    os.chdir(cwd)
    os.environ.update(env)
    for descriptor, stream in enumerate(streams):
        os.dup2(stream.fileno(), descriptor)
        stream.close()
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    match argv:
        case ["python3", "-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case ["python3", "-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__")
        case [script, *arguments]:
            sys.argv = [shutil.which(script), *arguments]
            runpy.run_path(sys.argv[0], run_name="__main__")
