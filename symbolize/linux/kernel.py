"""What is learnt once of a running kernel, from the tables that it carries."""

import re
import struct
from bisect import bisect_left
from dataclasses import dataclass

from symbolize.linux.addresses import IMAGE_AREA
from symbolize.linux.btf import Btf
from symbolize.linux.code import KernelCode, OrcFormat, describe_code, read_orc
from symbolize.linux.functions import Functions
from symbolize.linux.kallsyms import Kallsyms, find_kallsyms
from symbolize.linux.layout import Layout, read_layout
from symbolize.words import ReadMemory, Words

LINKED_AT = 0xFFFF_FFFF_8100_0000
"""Where the text begins without KASLR, unless the kernel was configured otherwise."""

_MAX_BTF = 32 << 20
_MAX_NOTES = 4096
_TEXT_BOUNDS = (("_stext", "_etext"), ("_sinittext", "_einittext"))
_BUILD_ID = re.compile(re.escape(struct.pack("<III4s", 4, 20, 3, b"GNU")) + b"(.{20})", re.DOTALL)
_RELEASE = re.compile(rb"Linux version ([!-~]+)")


@dataclass(frozen=True)
class LinuxKernel:
    release: str
    build_id: bytes
    text: range
    """From its first code to its last."""
    functions: Functions
    code: KernelCode
    layout: Layout
    page_tables: int
    """The address of its own top-level table, which outlives every process's, or 0."""
    variable: int
    """The address of one, which only the kernel's page tables map."""
    mark: tuple[int, int]
    """An address and its word, which show that this kernel still runs."""

    def still_runs(self, read: ReadMemory) -> bool:
        return Words(read).at(self.mark[0]) == self.mark[1]

    @property
    def lacks(self) -> str:
        """One note on what this kernel does not let us show."""
        layout, found = self.layout, []
        if self.code.orc.format == OrcFormat.ABSENT:
            found.append("has no ORC table that we can read, so its stacks rest on frame pointers")
        if not layout["has_tasks"]:
            found.append(
                "lacks BTF or the symbols of its variables, so tasks, modules and user code have "
                "no names (it takes CONFIG_DEBUG_INFO_BTF and CONFIG_KALLSYMS_ALL)"
            )
        elif not (layout["has_files"] and (layout["has_maple_tree"] or layout["has_vma_tree"])):
            found.append(
                "keeps its mappings in a way that we do not know, so user code has no names"
            )
        return f"The guest's kernel {', and '.join(found)}." if found else ""


def find_kernel(read: ReadMemory) -> LinuxKernel | None:
    """Only the part of memory that holds Linux's image is read, whatever the guest's size."""
    table = find_kallsyms(read)
    if table is None:
        return None
    symbols = dict(zip(table.names, table.addresses, strict=True))
    texts = [range(symbols.get(start, 0), symbols.get(end, 0)) for start, end in _TEXT_BOUNDS]
    texts = [text for text in texts if IMAGE_AREA.start <= text.start < text.stop < IMAGE_AREA.stop]
    if not texts:
        return None
    texts.sort(key=lambda text: text.start)
    start = texts[0].start - texts[0].start % IMAGE_AREA.step
    functions = Functions(_functions(table, texts), start - LINKED_AT)
    words = Words(read)
    release = _RELEASE.match(words.data(symbols.get("linux_banner", 0), 80))
    build_id = _BUILD_ID.search(_section(words, symbols, "notes", _MAX_NOTES))
    mark = table.place + -table.place % 8
    return LinuxKernel(
        release=release[1].decode() if release else "",
        build_id=build_id[1] if build_id else b"",
        text=range(start, texts[-1].stop),
        functions=functions,
        code=describe_code(read_orc(read, symbols), texts, functions, symbols),
        layout=read_layout(Btf(_section(words, symbols, "BTF", _MAX_BTF)), symbols),
        page_tables=symbols.get("init_top_pgt", 0),
        variable=symbols.get("init_task", mark),
        mark=(mark, words.at(mark)),
    )


def _functions(table: Kallsyms, texts: list[range]) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    for text in texts:
        inside = slice(*(bisect_left(table.addresses, edge) for edge in (text.start, text.stop)))
        found += zip(table.addresses[inside], table.names[inside], strict=True)
        found.append((text.stop, ""))
    return found


def _section(words: Words, symbols: dict[str, int], name: str, limit: int) -> bytes:
    start, end = symbols.get(f"__start_{name}", 0), symbols.get(f"__stop_{name}", 0)
    return words.data(start, end - start) if 0 < end - start <= limit else b""
