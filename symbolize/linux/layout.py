"""Where one kernel keeps what we read. All of it comes from that kernel's symbols and BTF."""

from collections.abc import Mapping

from symbolize.linux.btf import Btf

Layout = dict[str, int]
"""Offsets in bytes, addresses, and a flag for each of the `_GROUPS` that is complete."""

_MAX_OFFSET = 1 << 20

# A member is `struct.member`, a symbol `&name`, a struct's size `#struct`, an array's length
# `@struct.member` and a bit's number `%struct.member`. Where Linux has moved one, each place is
# listed. Words joined by a plus are added up.
_GROUPS = {
    "has_tasks": {
        "this_cpu_off": "&this_cpu_off",
        "current_task": "&current_task &pcpu_hot+pcpu_hot.current_task",
        "task_name": "task_struct.comm",
        "task_process": "task_struct.tgid",
        "task_leader": "task_struct.group_leader",
        "task_mm": "task_struct.mm",
        "task_in_exec": "%task_struct.in_execve",
    },
    "has_run_queue": {"chosen_task": "&runqueues+rq.curr", "task_stack": "task_struct.stack"},
    "has_files": {
        "mm_pgd": "mm_struct.pgd",
        "mm_vdso": "mm_struct.context.vdso",
        "vma_start": "vm_area_struct.vm_start",
        "vma_end": "vm_area_struct.vm_end",
        "vma_mm": "vm_area_struct.vm_mm",
        "vma_flags": "vm_area_struct.vm_flags",
        "vma_page": "vm_area_struct.vm_pgoff",
        "vma_file": "vm_area_struct.vm_file",
        "file_inode": "file.f_inode",
        "file_cache": "file.f_mapping",
        "file_dentry": "file.f_path.dentry",
        "file_mount": "file.f_path.mnt",
        "inode_system": "inode.i_sb",
        "inode_number": "inode.i_ino",
        "inode_size": "inode.i_size",
        "inode_generation": "inode.i_generation",
        "inode_time": "inode.i_mtime_sec inode.__i_mtime inode.i_mtime",
        "dentry_parent": "dentry.d_parent",
        "dentry_name": "dentry.d_name.name",
        "mount_public": "mount.mnt",
        "mount_root": "mount.mnt.mnt_root",
        "mount_parent": "mount.mnt_parent",
        "mount_point": "mount.mnt_mountpoint",
    },
    "has_maple_tree": {
        "mm_maple_root": "mm_struct.mm_mt.ma_root",
        "range_pivots": "maple_range_64.pivot",
        "range_slots": "maple_range_64.slot",
        "range_count": "@maple_range_64.pivot",
        "arange_pivots": "maple_arange_64.pivot",
        "arange_slots": "maple_arange_64.slot",
        "arange_count": "@maple_arange_64.pivot",
    },
    "has_vma_tree": {"mm_tree_root": "mm_struct.mm_rb", "vma_node": "vm_area_struct.vm_rb"},
    "has_trees": {
        "tree_left": "rb_node.rb_left",
        "tree_right": "rb_node.rb_right",
        "tree_node_size": "#rb_node",
        "latch_roots": "latch_tree_root.tree",
    },
    "has_modules": {
        "module_tree": "&mod_tree+mod_tree_root.root",
        "region_node": "module_memory.mtn.node module_layout.mtn.node",
        "region_module": "module_memory.mtn.mod module_layout.mtn.mod",
        "region_start": "module_memory.base module_layout.base",
        "region_size": "module_memory.size module_layout.size",
        "module_state": "module.state",
        "module_name": "module.name",
        "module_symbols": "module.kallsyms",
        "symbols_table": "mod_kallsyms.symtab",
        "symbols_count": "mod_kallsyms.num_symtab",
        "symbols_strings": "mod_kallsyms.strtab",
    },
    "has_module_orc": {
        "module_orc_count": "module.arch.num_orcs",
        "module_orc_addresses": "module.arch.orc_unwind_ip",
        "module_orc_entries": "module.arch.orc_unwind",
    },
    "has_bpf": {
        "bpf_tree": "&bpf_tree",
        "bpf_node": "bpf_ksym.tnode",
        "bpf_start": "bpf_ksym.start",
        "bpf_end": "bpf_ksym.end",
        "bpf_name": "bpf_ksym.name",
    },
    "has_page_cache": {
        "pages_base": "&vmemmap_base",
        "memory_base": "&page_offset_base",
        "page_size": "#page",
        "page_cache": "page.mapping",
        "page_flags": "page.flags",
        "cache_inode": "address_space.host",
        "cache_root": "address_space.i_pages.xa_head",
        "xarray_shift": "xa_node.shift",
        "xarray_slots": "xa_node.slots",
        "xarray_count": "@xa_node.slots",
    },
    "has_vdso": {
        "vdso_data": "&vdso_image_64+vdso_image.data &vdso64_image+vdso_image.data",
        "vdso_size": "&vdso_image_64+vdso_image.size &vdso64_image+vdso_image.size",
    },
}


def read_layout(btf: Btf, symbols: Mapping[str, int]) -> Layout:
    """The values of a group that is not complete are 0."""
    layout: Layout = {}
    for group, places in _GROUPS.items():
        found = {name: _first(words, btf, symbols) for name, words in places.items()}
        layout[group] = complete = None not in found.values()
        layout |= {name: (value or 0) if complete else 0 for name, value in found.items()}
    return layout


def _first(alternatives: str, btf: Btf, symbols: Mapping[str, int]) -> int | None:
    for alternative in alternatives.split():
        values = [_value(word, btf, symbols) for word in alternative.split("+")]
        if None not in values:
            return sum(filter(None, values)) % 2**64
    return None


def _value(word: str, btf: Btf, symbols: Mapping[str, int]) -> int | None:
    if word[0] == "&":
        return symbols.get(word[1:])
    if ask := {"#": btf.size, "@": btf.length, "%": btf.bit_offset}.get(word[0]):
        value = ask(word[1:])
    else:
        value = None if (bits := btf.bit_offset(word)) is None else bits // 8
    return value if value is not None and value < _MAX_OFFSET else None
