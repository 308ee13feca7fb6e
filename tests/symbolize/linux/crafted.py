"""A tiny imitation of Linux in memory, for what no real kernel does on demand.

test_linux_on_xen.py holds the same code to Debian's kernels.
"""

import struct
from array import array

from agent.targets.image_options import ImageOptions
from agent.targets.xen.kernel import linux_kernel
from hypercall.guest_memory import GuestMemory
from symbolize.elf.symbols import SYMBOL_ENTRY
from symbolize.module_map import ModuleMap
from tests.symbolize.linux.formats import Types, kallsyms
from tests.symbolize.linux.machine import DIRECT_MAP, Machine

TEXT = 0xFFFF_FFFF_9A60_0000
MODULES = 0xFFFF_FFFF_C000_0000
STACK = 0xFFFF_A000_0000_0000
BUILD_ID = bytes(range(20))
SIZE = 64  # of each function
BODY, RETURN, LAST = 16, 32, 40
"""Offsets in each function: past its prologue, just after its call, and at its `ret`."""
CODE = (
    (b"\x55\x48\x89\xe5".ljust(RETURN - 5, b"\x90") + b"\xe8\0\0\0\0").ljust(LAST - 1, b"\x90")
    + b"\x5d\xc3"
).ljust(SIZE, b"\xcc")

# ORC's bases and types.
PREVIOUS, BP, SP, SP_INDIRECT = 1, 4, 5, 9
UNDEFINED, END, CALL, REGISTERS, PARTIAL = range(5)
ORDINARY = CALL, SP, 16
FUNCTIONS = {
    "entry_SYSCALL_64": (END, 0, 0),
    "entry_SYSCALL_64_after_hwframe": (REGISTERS, SP, 0),
    "asm_sysvec_apic_timer_interrupt": (REGISTERS, SP, 0),
    "asm_exc_page_fault": (PARTIAL, SP, 8),
    "ret_from_fork": (END, 0, 0),
    "on_irq_stack": (CALL, SP_INDIRECT, 16),
    "realigned": (CALL, BP, 16),
    "no_rule": (UNDEFINED, 0, 0),
    "__x86_indirect_thunk_rax": (CALL, SP, 8),
    **dict.fromkeys(("do_syscall_64", "sys_read", "copy", "do_idle", "panic"), ORDINARY),
    "x" * 200: ORDINARY,
}
_ENTRY_FUNCTIONS = 4
_FILLERS = 1400
_RODATA, _DATA, _PAGES = TEXT + (2 << 20), TEXT + (4 << 20), 0xFFFF_E000_0000_0000
_VARIABLES = ("init_task", "mod_tree", "bpf_tree", "vmemmap_base", "page_offset_base")
_STRUCTS = {
    "rb_node": "color rb_right rb_left",
    "latch_tree_root": "seq tree[2]",
    "latch_tree_node": "first:rb_node second:rb_node",
    "mod_tree_root": "root:latch_tree_root addr_min",
    "mod_tree_node": "mod node:latch_tree_node",
    "module_memory": "base size:4 mtn:mod_tree_node",
    "mod_arch_specific": "num_orcs:4 orc_unwind_ip orc_unwind",
    "module": "state:4 name:56 kallsyms arch:mod_arch_specific",
    "mod_kallsyms": "symtab num_symtab:4 strtab",
    "bpf_ksym": "start end name:128 tnode:latch_tree_node",
    "task_struct": "comm:16 tgid:4 group_leader mm stack in_execve:bit",
    "rq": "lock curr",
    "mm_context": "vdso",
    "maple_tree": "ma_flags ma_root",
    "mm_fields": "pgd context:mm_context mm_mt:maple_tree mm_rb",
    "mm_struct": ":mm_fields bitmap",
    "maple_range_64": "parent pivot[15] slot[16]",
    "maple_arange_64": "parent pivot[9] slot[10]",
    "vm_area_struct": "vm_start vm_end vm_mm vm_flags vm_pgoff vm_file vm_rb:rb_node",
    "path": "mnt dentry",
    "file": "f_inode f_mapping f_path:path",
    "inode": "i_sb i_ino i_size i_generation:4 i_mtime_sec",
    "qstr": "hash name",
    "dentry": "d_parent d_name:qstr",
    "vfsmount": "mnt_root mnt_sb",
    "mount": "mnt:vfsmount mnt_parent mnt_mountpoint",
    "page": "flags mapping index",
    "xarray": "xa_lock xa_head",
    "address_space": "host i_pages:xarray",
    "xa_node": "shift:1 slots[64]",
}
_ORDERED = ("latch_tree_root", "latch_tree_node")


def at(name, offset=RETURN):
    return TEXT + SIZE * list(FUNCTIONS).index(name) + offset


def saved_registers(rip, rsp, cs=0x10, rbp=0):
    """A `struct pt_regs`."""
    return [0, 0, 0, 0, rbp, *[0] * 11, rip, cs, 0x246, rsp, 0]


class Linux(Machine):
    def __init__(self, version=(6, 12), orc=True, btf=True, seed=0):
        super().__init__()
        self.version = version
        structs = dict(_STRUCTS)
        if version < (6, 1):
            del structs["maple_range_64"]
        self.types = Types(structs, seed, _ORDERED)
        self._heap = self.allocate_pages(32 << 12)
        self.write(TEXT, CODE * len(FUNCTIONS))
        self.write(at("__x86_indirect_thunk_rax", 0), b"\xe8")
        self._write_tables(orc, btf)
        self.write_words(self.symbols["vmemmap_base"], _PAGES)
        self.write_words(self.symbols["page_offset_base"], DIRECT_MAP)
        self.gs_base = (self.allocate(32) - self.symbols["this_cpu_off"]) % 2**64
        self.write_words(self._per_cpu("this_cpu_off"), self.gs_base)
        self._root_dentry = self._dentry("/", None)
        self._mount = self.new("mount", mnt__mnt_root=self._root_dentry)
        self.set(self._mount, "mount", mnt_parent=self._mount)
        self.mm = self.new("mm_struct", pgd=DIRECT_MAP + (self.root << 12))
        self._vmas = []
        self.run_task("worker", 42)

    def allocate(self, size, content=b"", alignment=8):
        address = self._heap + -self._heap % alignment
        self._heap = address + size
        self.write(address, content)
        return address

    def new(self, kind, **members):
        return self.set(self.allocate(self.types.sizes[kind], alignment=256), kind, **members)

    def set(self, address, kind, **members):
        for name, value in members.items():
            data = value if isinstance(value, bytes) else value.to_bytes(8, "little")
            self.write(address + self.types.offset(f"{kind}.{name.replace('__', '.')}"), data)
        return address

    def run_task(self, name, pid, process=None, kernel_thread=False):
        name = name if isinstance(name, bytes) else name.encode()
        mm = 0 if kernel_thread else self.mm
        self.task = self.new("task_struct", comm=name, tgid=pid, mm=mm)
        leader = self.new("task_struct", comm=process.encode()) if process else self.task
        self.set(self.task, "task_struct", group_leader=leader)
        self.write_words(self._per_cpu("current_task"), self.task)

    def switch_stack_to(self, name, pid):
        chosen = self.new("task_struct", comm=name.encode(), tgid=pid, stack=STACK - 8192)
        self.set(chosen, "task_struct", group_leader=chosen)
        self.set(self._per_cpu("runqueues"), "rq", curr=chosen)

    def load_module(self, name, function, start=MODULES):
        """It takes the place of any other."""
        self.write(start, CODE)
        # Its tables are packed with no regard for alignment.
        addresses = start + 4096 + 1
        self.write(addresses, struct.pack("<i", start - addresses) + self._entry(*ORDINARY))
        symbol = self.allocate(24, SYMBOL_ENTRY.pack(1, 2, 0, 1, start, SIZE))
        strings = self.allocate(64, b"\0" + function.encode())
        tables = self.new("mod_kallsyms", symtab=symbol, num_symtab=1, strtab=strings)
        orc = {"arch__orc_unwind_ip": addresses, "arch__orc_unwind": addresses + 4}
        module = self.new("module", name=name.encode(), kallsyms=tables, arch__num_orcs=1, **orc)
        region = self.new("module_memory", base=start, size=4096, mtn__mod=module)
        node = region + self.types.offset("module_memory.mtn.node")
        self.write_words(
            self.symbols["mod_tree"] + self.types.offset("mod_tree_root.root"), 0, node
        )

    def load_bpf(self, name, start):
        """Its tree is being changed, so the second copy counts."""
        self.write(start, CODE)
        symbol = self.new("bpf_ksym", start=start, end=start + SIZE, name=name.encode())
        node = symbol + self.types.offset("bpf_ksym.tnode.second")
        self.write_words(self.symbols["bpf_tree"], 1, 0, node)

    def open_file(self, path, content, missing=()):
        """All but the `missing` pages are in the page cache."""
        dentry = self._root_dentry
        for name in path.strip("/").split("/"):
            dentry = self._dentry(name, dentry)
        inode = self.new("inode", i_sb=1, i_ino=self._heap % 9973, i_size=len(content))
        node = self.new("xa_node")
        cache = self.new("address_space", host=inode, i_pages__xa_head=node + 2)
        for index in set(range(-(-len(content) // 4096))) - set(missing):
            self.write(page := self.allocate_pages(1), content[index << 12 : (index + 1) << 12])
            head = _PAGES + (page - DIRECT_MAP >> 12) * self.types.sizes["page"]
            self.set(head, "page", mapping=cache)
            self.write_words(node + self.types.offset("xa_node.slots") + 8 * index, head)
        mount = self._mount + self.types.offset("mount.mnt")
        members = {"f_path__dentry": dentry, "f_path__mnt": mount}
        return self.new("file", f_inode=inode, f_mapping=cache, **members)

    def map_code(self, start, size, file=0):
        """Each mapping must lie above the one before."""
        bounds = {"vm_start": start, "vm_end": start + size}
        vma = self.new("vm_area_struct", vm_mm=self.mm, vm_flags=5, vm_file=file, **bounds)
        node = self.types.offset("vm_area_struct.vm_rb")
        below = self._vmas[-1][2] + node if self._vmas else 0
        self.set(vma, "vm_area_struct", vm_rb__rb_left=below)
        self.set(self.mm, "mm_struct", mm_rb=vma + node)
        self._vmas.append((start, start + size, vma))
        if self.version >= (6, 1):
            pivots = [p for start, end, _ in self._vmas for p in (start - 1, end - 1)] + [2**64 - 1]
            slots = [slot for *_, vma in self._vmas for slot in (0, vma)]
            leaf = self.new("maple_range_64", pivot=_words(pivots), slot=_words(slots))
            top = self.new("maple_arange_64", pivot=2**64 - 1, slot=leaf | 1 << 3 | 4)
            self.set(self.mm, "mm_struct", mm_mt__ma_root=top | 3 << 3 | 6)

    def stopped_at(self, rip, stack=(), **registers):
        self.write_words(STACK, *stack, 0)
        return self.context(
            **{"rip": rip, "rsp": STACK, "gs_base_kernel": self.gs_base} | registers
        )

    def attach(self, **options):
        context = self.context(gs_base_kernel=self.gs_base)
        memory = GuestMemory(self, 0, True)
        kernel = linux_kernel(memory, True, lambda: context, "guest", ImageOptions(**options))
        return kernel and kernel.linux

    def _per_cpu(self, name):
        return (self.gs_base + self.symbols[name]) % 2**64

    def _dentry(self, name, parent):
        dentry = self.new("dentry", d_name__name=self.allocate(len(name) + 1, name.encode()))
        return self.set(dentry, "dentry", d_parent=parent or dentry)

    def _entry(self, kind, base, offset):
        if self.version < (6, 4):  # which has one entry for the end and for no rule
            kind = kind - CALL if kind >= CALL else 4
        saves_rbp = PREVIOUS << 4 if offset == 16 else 0
        return struct.pack("<hhBB", offset, -16, saves_rbp | base, kind)

    def _write_tables(self, orc, btf):
        first = _RODATA + 8192
        sections = {
            "orc_unwind_ip": b"".join(
                struct.pack("<i", at(name, 0) - first - 4 * n) for n, name in enumerate(FUNCTIONS)
            ),
            "orc_unwind": b"".join(self._entry(*rule) for rule in FUNCTIONS.values()) * orc,
            "BTF": self.types.btf() * btf,
            "notes": struct.pack("<III4s", 4, 20, 3, b"GNU") + BUILD_ID,
        }
        per_cpu = _DATA + 2048 if self.version >= (6, 15) else 64
        end = TEXT + SIZE * len(FUNCTIONS)
        self.symbols = symbols = {name: at(name, 0) for name in FUNCTIONS}
        symbols |= {f"filler_{n}": end + n for n in range(_FILLERS)}
        symbols |= {"_stext": TEXT, "_etext": end + _FILLERS, "linux_banner": _RODATA}
        symbols |= {"__entry_text_start": TEXT, "__entry_text_end": TEXT + SIZE * _ENTRY_FUNCTIONS}
        symbols |= {"this_cpu_off": per_cpu, "current_task": per_cpu + 8, "runqueues": per_cpu + 16}
        symbols |= {name: _DATA + 64 * n for n, name in enumerate(_VARIABLES)}
        for name, content in sections.items():
            symbols |= {f"__start_{name}": first, f"__stop_{name}": first + len(content)}
            self.write(first, content)
            first += len(content) + -len(content) % 8
        self.write(_RODATA, b"Linux version %d.%d.0-test (nobody@nowhere)" % self.version)
        listed = sorted(((address, f"T{n}") for n, address in symbols.items()), key=lambda s: s[0])
        self.write(first, kallsyms(listed, first, self.version))


def _words(values):
    return array("Q", values).tobytes()


def names(system, stack):
    """Of a stack's frames, outermost first."""
    modules = ModuleMap(system.modules)
    return [m.locate(a).name if (m := modules.at(a)) else hex(a) for a in reversed(stack)]


def walk(system, context):
    [thread] = system.threads(lambda: {0: context})
    return names(system, thread.stack), thread.end
