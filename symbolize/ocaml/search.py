# cython: language_level=3
"""Gives the walker the two values that OCaml's runtime takes out of its reach."""

import cython
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.symbolize.ocaml.hidden_parent import find_hidden_parent
from cython.cimports.symbolize.ocaml.x86_64.raise_site import find_raise_site
from cython.cimports.symbolize.unwind.rule import LoadedTable
from cython.cimports.symbolize.x86_64.registers import R14

from symbolize.unwind.memory import Memory
from symbolize.unwind.search import Search


class OcamlSearch(Search):
    def __init__(self) -> None:
        self.state_register = R14  # it points to the domain state

    def stack_link(self, memory: Memory, previous_stack: uint64_t) -> uint64_t:
        return find_hidden_parent(memory, previous_stack)

    def return_address(
        self,
        memory: Memory,
        loaded: cython.pointer[cython.const[LoadedTable]],
        callee: uint64_t,
        sampled: cython.pointer[cython.const[cython.ulonglong]],
        cfa: uint64_t,
        state: uint64_t,
    ) -> uint64_t:
        return find_raise_site(memory, loaded, callee, sampled, cfa, state)
