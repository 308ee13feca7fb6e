"""A call stack kept by watching each instruction run. It reads no CFI and no saved pointer."""

from dataclasses import dataclass, field

from symbolize.x86_64.registers import Register

_PREFIXES = bytes([0x26, 0x2E, 0x3E, 0x66, 0x67, 0xF2, 0xF3, *range(0x40, 0x50)])
_STACK_SWITCHING = (
    "caml_call_realloc_stack",
    "caml_perform",
    "caml_raise_exception",
    "caml_reperform",
    "caml_resume",
    "caml_runstack",
)


@dataclass
class Call:
    returns_to: int
    slot: int  # where the return address is kept


@dataclass
class Fiber:
    calls: list[Call] = field(default_factory=list)
    captured: list["Fiber"] = field(default_factory=list)  # by the latest effect handled here


class ShadowStack:
    """Starts at the root. OCaml 5's fibers are any stacks outside the `system_stack` range."""

    def __init__(self, image, system_stack, word_at):
        self._image = image
        self._system_stack = system_stack
        self._word_at = word_at
        self._kinds = {}
        symbols = filter(None, map(image.symbols.find, _STACK_SWITCHING))
        self._stack_switching = {s.address + at: s.name for s in symbols for at in range(s.size)}
        self._fibers = [Fiber()]
        self._suspended = {}  # by the stack pointer at which they will resume
        self._reperforming = False
        self._left_fiber_at = 0
        self.callers = []
        """Lookup addresses, innermost first."""
        self.landing = False
        """A raise has dropped frames, and has yet to jump to its handler."""

    def step(self, before, after):
        """Takes the registers around one instruction."""
        pc, old_sp, sp = before[Register.RIP], before[Register.RSP], after[Register.RSP]
        kind = self._kinds.get(pc) or self._kinds.setdefault(pc, self._classify(pc))
        calls = self._fibers[-1].calls
        self._reperforming |= self._stack_switching.get(pc) == "caml_reperform"
        if kind == "call":
            calls.append(Call(self._word_at(sp), sp))
        elif kind == "syscall" and after[Register.RIP] != pc + 2:
            calls.append(Call(pc + 2, sp))
        elif kind in ("ret", "jump"):
            if not self.landing and calls and calls[-1].returns_to == after[Register.RIP]:
                calls.pop()
            self.landing = False
        elif kind == "mov" and sp != old_sp:
            self._load_stack_pointer(self._stack_switching.get(pc), old_sp, sp)
        else:
            return
        self.callers = [c.returns_to - 1 for f in self._fibers[::-1] for c in f.calls[::-1]]

    def _classify(self, pc):
        opcode, modrm = (self._image.read(pc, 16).lstrip(_PREFIXES) + bytes(2))[:2]
        if opcode == 0xFF:
            return {2: "call", 4: "jump"}.get(modrm >> 3 & 7, "other")
        if (opcode, modrm) == (0x0F, 0x05):
            return "syscall"
        return {0xE8: "call", 0xC3: "ret", 0x89: "mov", 0x8B: "mov"}.get(opcode, "other")

    def _load_stack_pointer(self, function, old_sp, sp):
        calls = self._fibers[-1].calls
        from_fiber, to_fiber = old_sp not in self._system_stack, sp not in self._system_stack
        if from_fiber and not to_fiber:
            self._left_fiber_at = old_sp
        elif not to_fiber or function is None:
            self._drop_calls_below(sp)
        elif function == "caml_call_realloc_stack":
            for call in calls:
                call.slot += 0 if call.slot in self._system_stack else sp - self._left_fiber_at
        elif function == "caml_raise_exception":
            while calls[-1].slot in self._system_stack:
                calls.pop()
        elif function == "caml_runstack":
            self._fibers.append(Fiber()) if from_fiber else self._fibers.pop()
        elif sp in self._suspended:
            self._fibers += self._suspended.pop(sp)
        else:
            self._perform(old_sp)

    def _drop_calls_below(self, sp):
        calls = self._fibers[-1].calls
        for index, call in enumerate(calls):
            if call.slot < sp and (call.slot in self._system_stack) == (sp in self._system_stack):
                del calls[index:]
                self.landing = True
                return

    def _perform(self, old_sp):
        performer = self._fibers.pop()
        if self._reperforming:
            performer.captured.insert(0, performer)
            captured = performer.captured
        else:
            captured = self._suspended[old_sp] = [performer]
        self._fibers[-1].captured = captured
        self._reperforming = False
