# What compiled code needs of a `layout.Layout`, which Cython converts by these names.

from libc.stdint cimport uint64_t

cdef struct Offsets:
    bint has_tasks, has_run_queue, has_files, has_maple_tree, has_vma_tree
    bint has_modules, has_module_orc, has_bpf
    uint64_t this_cpu_off, current_task, chosen_task, task_stack
    uint64_t task_name, task_process, task_leader, task_mm, task_in_exec
    uint64_t mm_pgd, mm_vdso, mm_maple_root, mm_tree_root
    uint64_t vma_start, vma_end, vma_mm, vma_flags, vma_page, vma_file, vma_node
    uint64_t file_inode, file_cache, file_dentry, file_mount
    uint64_t inode_system, inode_number, inode_size, inode_generation, inode_time
    uint64_t dentry_parent, dentry_name, mount_public, mount_root, mount_parent, mount_point
    uint64_t range_pivots, range_slots, range_count, arange_pivots, arange_slots, arange_count
    uint64_t tree_left, tree_right, tree_node_size, latch_roots
    uint64_t module_tree, region_node, region_module, region_start, region_size, module_state
    uint64_t module_orc_count, module_orc_addresses, module_orc_entries
    uint64_t bpf_tree, bpf_node, bpf_start, bpf_end
