"""Who refers to whom among a stripped image's functions, as sets that can be intersected.

A function is its start address. To *call* one is to call it, jump to it or take its address.
"""

import re
from collections import defaultdict
from collections.abc import Set
from itertools import islice

from symbolize.elf.text_hash import without_overlaps
from symbolize.image import Image
from symbolize.x86_64.references import references

Functions = Set[int]

_MAX_COPIES = 64  # of one text
_PLT = re.compile(rb"(\xf3\x0f\x1e\xfa)?\xf2?\xff[\x25\x35]")


class CallGraph:
    """The `compiled` functions are known otherwise, and count only as callers."""

    def __init__(self, image: Image, compiled: Functions) -> None:
        self._image = image
        spans = without_overlaps(image.bounds.starts, image.bounds.ends)
        self._ends = {start: end for start, end in spans if image.is_text(start)}
        self.functions = {
            start
            for start in self._ends
            if start not in compiled and not _PLT.match(image.read(start, 8))
        }
        self.pointed_to: set[int] = set()
        """Those whose address another of `functions` takes, so that anything may call them."""
        self._targets: dict[int, set[int]] = {}
        self._referrers: defaultdict[int, set[int]] = defaultdict(set)
        for start in self._ends:
            called, loaded = references(self.code(start), start, image.absolute_addresses)
            targets = {*called, *loaded}
            if start in compiled:
                targets &= self.functions
            else:
                self.pointed_to.update(self.functions.intersection(loaded))
            self._targets[start] = targets
            for target in targets:
                self._referrers[target].add(start)

    def code(self, function: int) -> bytes:
        return self._image.read(function, self._ends[function] - function)

    def callers(self, functions: Functions) -> Functions:
        return {caller for f in functions for caller in self._referrers.get(f, ())}

    def callees(self, functions: Functions) -> Functions:
        return {target for f in functions for target in self._targets.get(f, ())} & self.functions

    def saying(self, text: str) -> Functions:
        """Those that refer to a string which starts so."""
        wanted = re.compile(re.escape(text.encode()))
        copies = (
            segment.address + found.start()
            for segment in self._image.segments
            if not segment.writable
            for found in wanted.finditer(segment.data)
        )
        return self.callers(set(islice(copies, _MAX_COPIES)))

    def with_code(self, functions: Functions, code: str) -> Functions:
        """`code` is a regular expression over bytes, each written as two hex digits."""
        escaped = re.sub(r"\b[0-9a-f]{2}\b(?![},])", r"\\x\g<0>", code).replace(" ", "")
        wanted = re.compile(escaped.encode(), re.DOTALL)
        return {f for f in functions & self.functions if wanted.search(self.code(f))}

    def sized(self, functions: Functions, least: int = 0, most: int = 2**64) -> Functions:
        return {f for f in functions & self.functions if least <= self._ends[f] - f <= most}

    def leaves(self, functions: Functions) -> Functions:
        return {f for f in functions if not any(map(self._image.is_text, self._targets[f]))}

    def after(self, functions: Functions, steps: int = 1) -> Functions:
        """Those that lie this many functions further on."""
        starts = list(self._ends)
        places = (starts.index(function) + steps for function in functions)
        return {starts[place] for place in places if 0 <= place < len(starts)}
