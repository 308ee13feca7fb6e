# cython: language_level=3
"""How a runtime finds what a rule cannot give. The guest is paused, so the work must be bounded."""

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.symbolize.unwind.rule import LoadedTable
from cython.cimports.symbolize.x86_64.registers import RSP

from symbolize.unwind.memory import Memory


class Search:
    """Each method gives an address, or 0. This base class finds nothing."""

    def __init__(self) -> None:
        self.state_register = RSP

    def stack_link(self, memory: Memory, previous_stack: uint64_t) -> uint64_t:
        """The link to the parent stack, where the first of a rule's two loads gave 0.

        `previous_stack` is where the walk came onto the stack before the current one.
        """
        return 0

    def return_address(
        self,
        memory: Memory,
        loaded: cython.pointer[cython.const[LoadedTable]],
        callee: uint64_t,
        sampled: cython.pointer[cython.const[cython.ulonglong]],
        cfa: uint64_t,
        state: uint64_t,
    ) -> uint64_t:
        """The return address of a frame whose rule is a SEARCH.

        `callee` is rip plus the rule's `first`, and `state` is the register numbered
        `state_register` plus its `second`. `sampled` are the registers of the leaf.
        """
        return 0
