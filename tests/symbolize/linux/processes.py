"""A process of the crafted kernel, which runs program.S."""

from symbolize.image import open_image
from tests.symbolize.linux.crafted import BODY, at, saved_registers

LOADED = 0x5555_0000_0000
USER_STACK = 0x7FFC_0000_0000
USER_FRAMES = ["_start", "serve", "request"]
KERNEL_FRAMES = ["entry_SYSCALL_64_after_hwframe", "sys_read"]


def start_program(guest, program, path="/usr/bin/app", missing=(), start=LOADED):
    """Returns the registers of its `request`."""
    content, symbols = program.read_bytes(), open_image(program).symbols
    leaf, caller, root = (
        start + symbols.find(label).address for label in ("in_request", "in_serve", "in_start")
    )
    guest.map_code(start, 2 << 12, guest.open_file(path, content, missing))
    guest.write_words(USER_STACK, caller, 0, root)
    return {"rip": leaf, "rsp": USER_STACK}


def in_system_call(guest, registers, **more):
    stack = [0, at(KERNEL_FRAMES[0]), *saved_registers(**registers, cs=0x33)]
    return guest.stopped_at(at(KERNEL_FRAMES[1], BODY), stack, **more)
