"""Every test guest: how it is built, and what a true profile of it shows."""

from dataclasses import dataclass, field

C_SPLIT = {"compress": 0.5, "checksum": 0.3, "encrypt": 0.2}
OCAML_SPLIT = {f"Split.{name}": share for name, share in C_SPLIT.items()}
SECOND_VCPU_SPLIT = {"housekeeping": 1.0}


@dataclass(frozen=True)
class Guest:
    sources: tuple[str, ...]
    flags: tuple[str, ...] = ()
    ocaml: int | None = None
    """The compiler's major version; None for a guest in C."""
    type: str = "pvh"
    vcpus: int = 1
    memory_mib: int = 16
    split: dict[str, float] = field(default_factory=dict)
    """The share of vCPU 0's work that is done in each function or its callees."""
    root: str = "run_on_stack"
    frames: int | None = None
    """The depth of a stack whose leaf is one of the functions in `split`."""


_FRAME_POINTERS = ("-fno-omit-frame-pointer", "-mno-red-zone")
_PVH_LINK = "-Wl,-Ttext=0x100000,-e,pvh_start"
_PLAIN_FRAMES = 4  # the root, guest_main, serve and a worker


def _pvh(*flags: str, extra: tuple[str, ...] = (), **facts) -> Guest:
    facts = {"split": C_SPLIT, "frames": _PLAIN_FRAMES, **facts}
    return Guest(("pvh_boot.S", "split.c", *extra), (_PVH_LINK, *flags), **facts)


def _deep(frames: int, *flags: str) -> Guest:
    return _pvh(f"-DDEPTH={frames - _PLAIN_FRAMES}", *flags, frames=frames)


def _sleeping(microseconds: int, *flags: str) -> Guest:
    return _pvh(f"-DSLEEP_US={microseconds}", *flags, extra=("timer.c",))


def _timed(steps: int, *flags: str) -> Guest:
    flags = (_PVH_LINK, f"-DSTEPS={steps}", *flags)
    return Guest(("pvh_boot.S", "timed.c", "timer.c"), flags, split=C_SPLIT, frames=_PLAIN_FRAMES)


def _hostile(variant: str, **facts) -> Guest:
    return Guest(("pvh_boot.S", "hostile.c"), (_PVH_LINK, f"-D{variant}"), **facts)


def _pv(*flags: str) -> Guest:
    flags = ("-Wl,-Ttext=0", "-fno-asynchronous-unwind-tables", *flags)
    facts = {"split": C_SPLIT, "root": "thread_starter", "frames": _PLAIN_FRAMES}
    return Guest(("pv_boot.S", "split.c"), flags, type="pv", **facts)


def _ocaml(version: int, *sources: str, **facts) -> Guest:
    return Guest(("scheduler.ml", *sources), ocaml=version, memory_mib=64, root="_start", **facts)


GUESTS = {
    "c-split": _pvh(),
    "c-slow": _pvh("-DSTEPS=2200000"),  # a round takes about 40 ms in the lab
    "c-deep": _deep(30),
    "c-deep-fp": _deep(30, *_FRAME_POINTERS),
    "c-very-deep": _deep(2100),
    "c-idle": _pvh("-DIDLE", split={}, frames=None),
    "c-light": _sleeping(90_000, "-DSTEPS=550000"),  # about 10 ms of work in the lab
    "c-bursts": _sleeping(5_000, "-DSTEPS=110000"),  # about 2 ms
    "c-light-simulated": _sleeping(90_000, "-DSTEPS=2000"),  # the same times in the simulator
    "c-bursts-simulated": _sleeping(5_000, "-DSTEPS=400"),
    "c-blips-simulated": _sleeping(2_800, "-DSTEPS=20"),
    "c-brief-simulated": _pvh("-DSTEPS=20"),
    "timed-blips": _timed(5_000, "-DSLEEP_US=2800"),  # about 0.2 ms of work in the lab
    "timed-bursts": _timed(50_000, "-DSLEEP_US=5000"),  # about 2 ms
    "timed-notifying": _timed(200_000, "-DNOTIFY"),
    "c-poweroff": _sleeping(8_000, "-DROUNDS=300", "-DEND=SHUTDOWN_POWEROFF"),
    "c-crash": _sleeping(8_000, "-DROUNDS=300", "-DEND=SHUTDOWN_CRASH"),
    "c-events": _pvh("-DSLEEP_US=2000", "-mno-red-zone", extra=("events.c",)),
    "c-fault": Guest(("pvh_boot.S", "fault.c"), (_PVH_LINK,)),
    "c-triple-fault": Guest(("pvh_boot.S", "fault.c"), (_PVH_LINK, "-DNO_HANDLER")),
    "c-smp": _pvh("-DSMP", extra=("second_vcpu.c",), vcpus=2),
    "c-remap": _pvh("-DREMAP", extra=("moving_stack.c",), frames=3),
    "c-32bit": _pvh("-DSTAY_32BIT", split={}, frames=None),
    "hostile-wild": _hostile("WILD"),
    "hostile-balloon": _hostile("BALLOON"),
    "hostile-rewrite": _hostile("REWRITE"),
    "hostile-endless": _hostile("ENDLESS"),
    "hostile-on-demand": _hostile("ON_DEMAND", memory_mib=32),
    "pv-split": _pv(),
    "pv-framepointer": _pv("-g0", *_FRAME_POINTERS),
    "pv-dumpable": Guest(("pv_boot.S", "dumpable.c"), ("-Wl,-Ttext=0",), type="pv", memory_mib=8),
    "ocaml4-split": _ocaml(4, "split.ml", split=OCAML_SPLIT),
    "ocaml5-split": _ocaml(5, "split.ml", split=OCAML_SPLIT),
    "ocaml4-uncaught": _ocaml(4, "uncaught.ml"),
    "ocaml5-uncaught": _ocaml(5, "uncaught.ml"),
    "ocaml4-torture": _ocaml(4, "torture_stubs.c", "ocaml4/fibers.ml", "torture.ml"),
    "ocaml5-torture": _ocaml(5, "torture_stubs.c", "ocaml5/fibers.ml", "torture.ml"),
    "ocaml4-leak": _ocaml(4, "slowly/pace.ml", "leak.ml"),
    "ocaml5-leak": _ocaml(5, "slowly/pace.ml", "leak.ml"),
    "ocaml4-exhaust": _ocaml(4, "quickly/pace.ml", "leak.ml"),
    "ocaml5-exhaust": _ocaml(5, "quickly/pace.ml", "leak.ml"),
    "ocaml4-holders": _ocaml(4, "holders_stubs.c", "ocaml4/parked.ml", "holders.ml"),
    "ocaml5-holders": _ocaml(5, "holders_stubs.c", "ocaml5/parked.ml", "holders.ml"),
    "ocaml4-waiting": _ocaml(4, "waiting_stubs.c", "ocaml4/parked.ml", "waiting.ml"),
    "ocaml5-waiting": _ocaml(5, "waiting_stubs.c", "ocaml5/parked.ml", "waiting.ml"),
}
