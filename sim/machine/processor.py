"""One x86-64 processor, emulated by unicorn."""

import ctypes
import struct
from collections.abc import Iterable

import unicorn
from unicorn import x86_const
from unicorn.unicorn_py3.unicorn import uclib

from hypercall.layouts import PAGE_SIZE, REGISTER_OFFSETS
from sim.machine.exits import ExitHook
from sim.pages import Pages

MSR_EFER, MSR_LSTAR = 0xC0000080, 0xC0000082
CR0_PAGING = 1 << 31
EFER_LONG_MODE_ACTIVE = 1 << 10

_APIC, _APIC_TIMER_COUNT, _APIC_TICK = 0xFEE00000, 0x380, 10
_FIRMWARE = _APIC + PAGE_SIZE
# Room for translated code. From 2 MiB on it takes huge pages, which a tiny guest would not fill.
_MIN_CACHE, _CACHE_PER_IMAGE_BYTE, _MAX_CACHE = 1 << 20, 16, 32 << 20

_GDT = struct.pack("<2Q", 0, 0x00CF9B000000FFFF)  # null, flat 32-bit code
_FAR_RETURN = b"\x48\xcb"


class Fault(Exception):
    """The guest did something that ends it: an exception, or a request that is not modelled."""


def _register_id(name: str) -> int:
    return getattr(x86_const, f"UC_X86_REG_{name.upper()}")


class _RegisterReader:
    """Reads several registers in one call, ten times as fast as unicorn's Python API."""

    def __init__(self, engine: unicorn.Uc, names: Iterable[str]) -> None:
        ids = [_register_id(name) for name in names]
        self._values = (ctypes.c_uint64 * len(ids))()
        slots = [ctypes.addressof(self._values) + 8 * index for index in range(len(ids))]
        arrays = (ctypes.c_int * len(ids))(*ids), (ctypes.c_void_p * len(ids))(*slots)
        self._arguments = (engine._uch, *arrays, len(ids))

    def __call__(self) -> list[int]:
        uclib.uc_reg_read_batch(*self._arguments)
        return self._values[:]


class Processor:
    """Starts in 64-bit mode without paging. `ram` appears at its frames' physical addresses."""

    def __init__(self, ram: Pages, image_size: int) -> None:
        self.rip = 0
        self.retired = 0
        self._ram = ram  # unicorn holds only its address
        self._engine = engine = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
        cache = min(_MIN_CACHE + _CACHE_PER_IMAGE_BYTE * image_size, _MAX_CACHE)
        engine.ctl_set_tcg_buffer_size(cache // PAGE_SIZE * PAGE_SIZE)
        engine.ctl_exits_enabled(True)  # with none listed, no address ends a run
        base = ram.frames.start * PAGE_SIZE
        engine.mem_map_ptr(base, len(ram.data), unicorn.UC_PROT_ALL, ram.address)
        engine.mem_map(_APIC, 2 * PAGE_SIZE)
        self._exit_hook = _install_hook(engine)
        self._general_registers = _RegisterReader(engine, list(REGISTER_OFFSETS)[:-1])
        self.control_registers = _RegisterReader(engine, ("cr0", "cr3", "cr4"))

    def __getitem__(self, register: str) -> int:
        return self._engine.reg_read(_register_id(register))

    def __setitem__(self, register: str, value: int) -> None:
        self._engine.reg_write(_register_id(register), value % 2**64)

    def registers(self) -> list[int]:
        """The general registers and rip, in DWARF's order."""
        return [*self._general_registers(), self.rip]

    def msr(self, number: int) -> int:
        return self._engine.msr_read(number)

    @property
    def efer(self) -> int:
        # unicorn has long mode active from the start; a real CPU only once paging is on.
        inactive = 0 if self["cr0"] & CR0_PAGING else EFER_LONG_MODE_ACTIVE
        return self.msr(MSR_EFER) & ~inactive

    def enter_protected_mode(self, rip: int) -> None:
        """Go where a PVH guest starts. Only a far jump makes unicorn leave 64-bit mode."""
        frame = struct.pack("<2Q", rip, 8)
        self._engine.mem_write(_FIRMWARE, _GDT + frame + _FAR_RETURN)
        self._engine.reg_write(x86_const.UC_X86_REG_GDTR, (0, _FIRMWARE, len(_GDT) - 1, 0))
        self["rsp"] = _FIRMWARE + len(_GDT)
        self.rip = _FIRMWARE + len(_GDT + frame)
        self.run(1)
        self["rsp"] = 0
        self._engine.msr_write(MSR_EFER, 0)

    def enter_long_mode(self, rip: int, cr0: int, cr3: int, cr4: int) -> None:
        self["cr4"], self["cr3"], self["cr0"] = cr4, cr3, cr0
        self.rip = rip

    def run(self, budget: int) -> tuple[int, int]:
        """Execute up to `budget` instructions. Returns how many, and the opcode if the last exits.

        An instruction that exits is skipped: it is the caller's to carry out.
        """
        self._exit_hook.allow(budget)
        status = uclib.uc_emu_start(self._engine._uch, self.rip, 0, 0, 0)
        unused, self.rip, opcode = self._exit_hook.outcome()
        if status:
            raise Fault(f"{unicorn.UcError(status)} at {self.rip:#x}")
        self.rip += (opcode.bit_length() + 7) // 8
        self.retired += budget - unused
        return budget - unused, opcode

    def take_timer(self) -> int | None:
        """Disarm the local APIC's one-shot timer. Returns the nanoseconds that it was set to."""
        address = _APIC + _APIC_TIMER_COUNT
        ticks = int.from_bytes(self._engine.mem_read(address, 4), "little")
        self._engine.mem_write(address, bytes(4))
        return ticks * _APIC_TICK or None


def _install_hook(engine: unicorn.Uc) -> ExitHook:
    """unicorn's Python API takes only Python callbacks, so this goes to its C API."""
    stop, read = (
        ctypes.c_size_t.from_buffer(f).value for f in (uclib.uc_emu_stop, uclib.uc_vmem_read)
    )
    exit_hook = ExitHook(stop, read)
    callback, data = exit_hook.hook()
    handle = ctypes.byref(ctypes.c_size_t())
    uclib.uc_hook_add(engine._uch, handle, unicorn.UC_HOOK_CODE, callback, data, 1, 0)
    return exit_hook
