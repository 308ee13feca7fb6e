"""Fits a whole system into the one address space that a recording has.

Kernel code keeps its addresses. All else goes where x86-64 has none: a file has one place for all
the processes that map it, and a task is a frame whose offset is its process's id.
"""

import struct

KERNEL = 0xFF00_0000_0000_0000
"""This and all above it is the kernel's, also with five levels of page tables."""

IMAGE_AREA = range(0xFFFF_FFFF_8000_0000, 0xFFFF_FFFF_C000_0000, 2 << 20)
"""Where the kernel may lie. It is placed in these steps."""

FILES = 0x1000_0000_0000_0000
FILE_BITS = 32
MAX_FILES = 2048

MARKERS = 0x2000_0000_0000_0000
USER_CODE, ANONYMOUS_CODE, TRUNCATED_USER_STACK, UNKNOWN_CODE = range(MARKERS, MARKERS + 4)

TASKS = 0x4000_0000_0000_0000
TASKS_END = 0x5000_0000_0000_0000
PID_BITS = 22

TASK = struct.Struct("<16s16sII")
"""What follows a walk's frames: the task's name, its process's name and id, and `TASK_MARK`."""
TASK_MARK = 0x7A5C_0000
