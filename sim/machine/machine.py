"""Boots a guest's image, and does for it what a hypervisor does when it exits."""

import struct
from pathlib import Path

from hypercall.layouts import PAGE_SIZE, SHUTDOWN_REASONS
from sim.machine import exits, paging
from sim.machine.image import cannot_run, load_image
from sim.machine.processor import CR0_PAGING, MSR_LSTAR, Fault, Processor
from sim.machine.requests import Request, Shutdown, Sleep, SlowHypercall, StartVcpu
from sim.pages import Pages

_PAGES_PER_MIB = 256
_PV_CR0, _PV_CR4 = 0x80050033, 0x620
_FIRST_MACHINE_FRAME = 0x180000

_GRANT_TABLE_OP, _VCPU_OP, _SCHED_OP, _EVENT_CHANNEL_OP = 20, 24, 29, 32
_SCHEDOP_YIELD, _SCHEDOP_SHUTDOWN = 0, 2
_VCPUOP_INITIALISE, _VCPUOP_UP = 0, 1
_VCPU_HVM_MODE_64B = 1
_START_REGISTERS = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi")
_START_CONTEXT = struct.Struct("<I4x14Q")  # struct vcpu_hvm_context

# Scaled down like the guest's own speed, so that hypercalls show in a profile.
_HYPERCALL_TIMES = {_GRANT_TABLE_OP: 40_000, _EVENT_CHANNEL_OP: 25_000}


class Machine:
    """One guest's memory and processors. It keeps no time: the caller says how far to run.

    A PVH guest's frames count from 0. Those of a PV guest are the host's, and so do not.
    """

    def __init__(self, elf: Path, memory_mib: int = 64, vcpus: int = 1) -> None:
        self.image = image = load_image(elf)
        if image.end > (memory_mib - 1) * _PAGES_PER_MIB * PAGE_SIZE:
            raise cannot_run(elf, f"it ends at {image.end:#x}, past {memory_mib} MiB of memory")
        first_frame = _FIRST_MACHINE_FRAME if image.paravirtual else 0
        self.ram = Pages(memory_mib * _PAGES_PER_MIB, first_frame)
        for address, data in image.segments:
            self.ram.data[address : address + len(data)] = data
        self.processors = {0: self._boot_processor()}
        self.vcpus = vcpus

    def _boot_processor(self) -> Processor:
        processor = Processor(self.ram, self.image.size)
        if self.image.paravirtual:
            first_free = self.ram.frames.start + self.image.end // PAGE_SIZE + 1
            cr3 = paging.build_machine_tables(self.ram, first_free)
            processor.enter_long_mode(self.image.entry, _PV_CR0, cr3, _PV_CR4)
        else:
            processor.enter_protected_mode(self.image.entry)
        return processor

    def run(self, budget: int, vcpu: int = 0) -> tuple[int, Request | None]:
        """Execute `budget` instructions, or fewer if one makes a request. Returns both."""
        processor, done = self.processors[vcpu], 0
        try:
            while done < budget:
                count, opcode = processor.run(budget - done)
                done += count
                if opcode and (request := self._handle_exit(processor, opcode)):
                    return done, request
        except Fault as fault:
            return done, Shutdown("crash", str(fault))
        return done, None

    def read(self, address: int, size: int, vcpu: int = 0) -> bytes | None:
        """Memory as this vCPU sees it, or None if any of it is not mapped."""
        processor, data = self.processors[vcpu], b""
        cr3 = processor["cr3"] if processor["cr0"] & CR0_PAGING else None
        while len(data) < size:
            at = address + len(data)
            offset = at if cr3 is None else paging.translate(self.ram, cr3, at)
            if offset is None or offset >= len(self.ram.data):
                return None
            length = min(size - len(data), PAGE_SIZE - at % PAGE_SIZE)
            data += self.ram.data[offset : offset + length]
        return data

    def _handle_exit(self, processor: Processor, opcode: int) -> Request | None:
        if opcode == exits.HLT:
            if self.image.paravirtual:
                raise Fault(f"hlt in a PV guest at {processor.rip - 1:#x}")
            return Sleep(processor.take_timer())
        if opcode == exits.RDTSC:  # unicorn would read the real one, and no run would repeat
            processor["rdx"], processor["rax"] = divmod(processor.retired, 2**32)
        elif opcode == exits.SYSCALL and not self.image.paravirtual:
            processor["rcx"], processor["r11"] = processor.rip, processor["rflags"]
            processor.rip = processor.msr(MSR_LSTAR)
        else:
            return self._hypercall(processor)
        return None

    def _hypercall(self, processor: Processor) -> Request | None:
        number, command, second = processor["rax"], processor["rdi"], processor["rsi"]
        processor["rax"] = 0
        if number in _HYPERCALL_TIMES:
            return SlowHypercall(_HYPERCALL_TIMES[number])
        if (number, command) == (_SCHED_OP, _SCHEDOP_YIELD):
            return None
        if (number, command) == (_SCHED_OP, _SCHEDOP_SHUTDOWN):
            reason = self._argument(processor, second, 1)[0]
            return Shutdown(SHUTDOWN_REASONS[reason] if reason < len(SHUTDOWN_REASONS) else "crash")
        if number == _VCPU_OP and second >= self.vcpus:
            processor["rax"] = -2  # ENOENT
            return None
        if (number, command) == (_VCPU_OP, _VCPUOP_INITIALISE):
            context = self._argument(processor, processor["rdx"], _START_CONTEXT.size)
            self.processors.setdefault(second, self._secondary_processor(context))
            return None
        if (number, command) == (_VCPU_OP, _VCPUOP_UP) and second in self.processors:
            return StartVcpu(second)
        raise Fault(f"hypercall {number} ({command}) at {processor.rip:#x} is not modelled")

    def _argument(self, processor: Processor, address: int, size: int) -> bytes:
        vcpu = next(number for number, known in self.processors.items() if known is processor)
        data = self.read(address, size, vcpu)
        if data is None:
            raise Fault(f"the hypercall at {processor.rip:#x} points to unmapped {address:#x}")
        return data

    def _secondary_processor(self, context: bytes) -> Processor:
        mode, *values, rip, _rflags, cr0, cr3, cr4, _efer = _START_CONTEXT.unpack(context)
        if mode != _VCPU_HVM_MODE_64B or self.image.paravirtual:
            raise Fault("only a PVH guest can start another vCPU, and only in 64-bit mode")
        processor = Processor(self.ram, self.image.size)
        for name, value in zip(_START_REGISTERS, values, strict=True):
            processor[name] = value
        processor.enter_long_mode(rip, cr0, cr3, cr4)
        return processor
