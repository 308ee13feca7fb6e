"""Finds the main functions of OCaml's runtime, and of Solo5 beneath it, in a stripped image.

Each is known by its messages, its code, and who calls it or is called by it. A name is given only
if exactly one function fits, so a runtime that has changed, or a compiler that has inlined
differently, loses names and gains no wrong ones. These rules keep that so:

- A static function may be inlined, message and all. So its caller is named first.
- A global one may be inlined too, but keeps a copy. So a rule must fit both, and then gives none.
- A function that was not found is an empty set. So what is subtracted must be known to exist.
- Where versions call one function by different names, it gets none.
"""

from collections.abc import Callable

from symbolize.names.call_graph import CallGraph, Functions

NONE: Functions = frozenset()
_HALT = "fb f4"  # sti; hlt
_PREFETCH = "0f (18|0d)"
_MURMUR_MIX, _MURMUR_FINAL = "51 2d 9e cc", "6b ca eb 85"
_PAGE_HASH = "16 7c 4a 7f b9 79 37 9e"
_BLOCK_SIZE = "[48 49] c1 [e8 - ef] 0a"  # shr $10, of a header


class RuntimeNames:
    """`ocaml` gives the functions of a definition or of a module, such as `Stdlib.min`."""

    def __init__(
        self,
        graph: CallGraph,
        ocaml: Callable[[str], Functions],
        gc_entry: Functions,
        returning_to_c: Functions,
    ) -> None:
        self.by_address: dict[int, str] = {}
        self._graph = graph
        self._ocaml = ocaml
        self._name("caml_call_gc", gc_entry)
        self._find_glue(returning_to_c)
        self._find_collector_4()
        self._find_collector_5()
        self._find_comparison()
        self._find_allocation()
        self._find_barrier()
        self._find_hash()
        self._find_strings()
        self._find_solo5()

    def _name(self, name: str, fitting: Functions) -> Functions:
        fitting = fitting & self._graph.functions
        if len(fitting) == 1 and fitting.isdisjoint(self.by_address) and not self[name]:
            self.by_address[min(fitting)] = name
        return self[name]

    def __getitem__(self, name: str) -> Functions:
        return {address for address, known in self.by_address.items() if known == name}

    def _used_by(self, *definitions: str) -> Functions:
        return {f for name in definitions for f in self._graph.callees(self._ocaml(name))}

    def _find_glue(self, returning_to_c: Functions) -> None:
        g, name = self._graph, self._name
        name("caml_garbage_collection", g.callees(self["caml_call_gc"]))
        both = self._used_by("Stdlib.min") & self._used_by("Stdlib.max")
        name("caml_c_call", g.with_code(g.sized(both, most=128), "ff (d0|e0)"))
        raising = name("caml_raise_exn", g.with_code(self._used_by("Stdlib.failwith"), "49 f7 86"))
        name("caml_stash_backtrace", g.callees(raising))
        start = name("caml_start_program", g.with_code(returning_to_c, "^53 55 41 54"))
        name("caml_runstack", g.with_code(returning_to_c, "48 83 e0 fe"))
        name("caml_startup_common", g.callers(start))
        growth = name("caml_try_realloc_stack", g.saying("Growing stack to "))
        name("caml_call_realloc_stack", g.with_code(g.callers(growth), "^(55 48 89 e5)? 4d 89 7e"))

    def _find_collector_4(self) -> None:
        g, name = self._graph, self._name
        major = name("caml_major_collection_slice", g.saying("ordered work = "))
        mark = name("mark_slice", g.callees(major) & g.saying("Marking %ld words"))
        name("sweep_slice", g.callees(major) & g.saying("Sweeping %ld words"))
        name("clean_slice", g.callees(major) & g.saying("Cleaning %ld words"))
        name("caml_finish_major_cycle", g.callers(mark) - major)
        marking = g.callees(mark) & g.callers(g.saying("Growing mark stack to "))
        name("do_some_marking", g.with_code(marking, _PREFETCH))
        compact = name("caml_compact_heap", g.saying("Recompacting heap"))
        name("do_compaction", g.callees(compact) & g.saying("Compacting heap..."))

        entered = g.callees(self["caml_garbage_collection"])
        dispatch = g.callers(major) & g.callees(entered)
        if entered.isdisjoint(g.callers(major)):  # or else it has been inlined
            name("caml_gc_dispatch", dispatch)
        name("caml_alloc_small_dispatch", g.callers(dispatch) & entered)
        before_compaction = g.callees(g.saying("Heap compaction requested"))
        minor = name("caml_empty_minor_heap", g.callees(dispatch) & before_compaction)
        phases, allocating = g.callees(minor), g.saying("out of memory")
        one = name("caml_oldify_one", phases & g.callees(phases) & g.callers(allocating))
        name("caml_alloc_shr_for_minor_gc", g.callees(one) & allocating)
        if mopup := name("caml_oldify_mopup", phases & g.callers(one) & g.after(one)):
            name("caml_oldify_local_roots", phases & g.callers(one) - one - mopup)

    def _find_collector_5(self) -> None:
        g, name = self._graph, self._name
        work = name("major_collection_slice", g.saying("Major slice ["))
        major = g.callers(work) & g.saying("Major slice interrupted")
        major = name("caml_major_collection_slice", major) & major
        phases = g.callees(work)
        name("update_major_slice_work", phases & g.saying("Updated major work"))
        name("ephe_mark", phases & g.saying("Mark Ephemeron"))
        name("caml_sweep", phases & g.saying("Pooled memory: "))
        pushing = g.callers(g.saying("Growing mark stack to "))
        finishing = g.callees(g.saying("Finished marking major heap"))
        marking = g.with_code(pushing | g.callers(pushing), _PREFETCH)
        mark = name("mark", phases & finishing & g.callers(marking) - marking)
        name("do_some_marking", g.callees(mark) & marking)
        name("caml_compact_heap", g.saying("Compacting heap start"))

        requesting = g.saying("requesting stw empty_minor_heap") & g.callees(g.callers(major))
        poll = g.callers(name("caml_empty_minor_heaps_once", requesting)) & g.callers(major)
        polling = g.callers(name("caml_poll_gc_work", poll))
        name("caml_alloc_small_dispatch", polling & g.callees(self["caml_garbage_collection"]))
        minor = g.saying("running stw empty_minor_heap_promote")
        name("caml_stw_empty_minor_heap_no_major_slice", minor)
        promoting = g.callees(minor) & g.saying("Minor collection of domain %d starting")
        steps = g.callees(name("caml_empty_minor_heap_promote", promoting))
        one = name("oldify_one", steps & g.saying("allocation failure during minor GC"))
        name("oldify_mopup", steps & g.callers(one) - one)

    def _find_comparison(self) -> None:
        g, name = self._graph, self._name
        core = g.saying("compare: functional value")
        users = g.callers(core)
        first = name("caml_compare", users & self._used_by("Stdlib.List.assoc"))
        fifth = name("caml_lessequal", users & self._used_by("Stdlib.min"))
        last = name("caml_greaterequal", users & self._used_by("Stdlib.max"))
        if g.after(first, 4) == fifth and g.after(first, 6) == last:  # as the source has them
            for steps, word in (1, "equal"), (2, "notequal"), (3, "lessthan"), (5, "greaterthan"):
                name(f"caml_{word}", users & g.after(first, steps))
        # Either compare_val has swallowed do_compare_val, or the primitives have swallowed it.
        if first and g.callees(first) == core:
            name("compare_val", core)
        elif g.callees(first) & g.callees(core) and len(users) == 7:
            name("do_compare_val", core)
        name("caml_page_table_lookup", g.with_code(g.callees(core), _PAGE_HASH))

    def _find_allocation(self) -> None:
        g, name = self._graph, self._name
        young = g.callers(self["caml_alloc_small_dispatch"])
        creating = g.callees(name("caml_create_bytes", g.saying("Bytes.create")))
        from_string = g.callees(name("caml_alloc_string", creating & young))
        from_array = g.callees(g.saying("Array.concat"))
        from_oldify = g.callees(self["oldify_one"]) - g.saying("Fatal error: ")
        pooled = name("caml_shared_try_alloc", g.callees(from_string & from_array) & from_oldify)
        sweeping = g.callees(pooled) & g.callees(self["caml_sweep"])
        name("pool_sweep", g.sized(sweeping, least=300) & g.saying("lock\0"))
        old = from_string & from_array & (g.callers(pooled) | g.saying("out of memory"))
        old = g.callers(name("caml_alloc_shr", old))
        small = name("caml_alloc_small", from_array & young - old) if old else NONE

        create = name("caml_ba_create", g.saying("Bigarray.create: negative dimension"))
        below = g.callees(name("caml_ba_sub", g.saying("Bigarray.sub: bad sub-array")))
        custom = old & g.callers(small) & g.callers(g.saying("custom_table threshold crossed"))
        custom = g.callers(name("alloc_custom_gen", g.sized(custom, most=1000)))
        if with_memory := name("caml_alloc_custom_mem", custom & g.callees(below)):
            name("caml_alloc_custom", custom - with_memory)
        bigarray = name("caml_ba_alloc", g.callers(with_memory) & below & g.callees(create))
        # Comparison keeps its stack in memory from caml_stat_alloc_noexc and the like.
        heap = g.callees(g.callees(g.saying("compare: functional value")))
        if malloc := name("malloc", g.sized(heap & g.callees(bigarray), least=400)):
            name("free", heap & g.saying("dlmalloc.i") - malloc - g.callers(malloc))

    def _find_barrier(self) -> None:
        g, name = self._graph, self._name
        remembering = g.callers(g.saying("ref_table threshold crossed"))
        storing = self._used_by("Stdlib.Array.map", "Stdlib.Buffer.resize")
        modify = name("caml_modify", remembering & storing)
        pushing = g.callers(g.saying("Growing mark stack to "))
        name("caml_darken", g.callees(modify) & (pushing | g.callers(pushing)))

    def _find_hash(self) -> None:
        g, name = self._graph, self._name
        hashing = name("caml_hash", g.with_code(self._used_by("Stdlib.Hashtbl"), _MURMUR_FINAL))
        comparing = g.leaves(g.callees(g.saying("compare: functional value")))
        lengths = g.with_code(g.sized(comparing, most=48), _BLOCK_SIZE)
        mixing = g.with_code(g.callees(hashing) & g.callers(lengths), _MURMUR_MIX)
        name("caml_hash_mix_string", mixing)
        name("caml_string_length", lengths & g.callees(hashing | mixing))

    def _find_strings(self) -> None:
        g, name = self._graph, self._name
        for definition, primitive, library in (
            ("Stdlib.Bytes.sub", "caml_blit_bytes", "memmove"),
            ("Stdlib.(^)", "caml_blit_string", "memmove"),
            ("Stdlib.Bytes.make", "caml_fill_bytes", "memset"),
        ):
            # Each takes the tags off its arguments, makes one call and returns ().
            wrapper = g.with_code(g.sized(self._used_by(definition), most=64), "b8 01 00 00 00")
            name(library, g.callees(name(primitive, wrapper)))
        name("memcpy", g.callees(self["memmove"]) & g.callees(g.saying("Array.concat")))
        pairs = g.with_code(self._used_by("Stdlib.String"), f"{_BLOCK_SIZE} .* {_BLOCK_SIZE}")
        name("caml_string_equal", g.leaves(pairs))
        comparing = g.callees(g.saying("compare: functional value")) - self["caml_string_length"]
        ordering = name("caml_string_compare", pairs & g.callers(comparing))
        name("memcmp", g.callees(ordering) & comparing)

    def _find_solo5(self) -> None:
        g, name = self._graph, self._name
        boot = g.callees(name("_start2", g.saying("Solo5: Bindings version")))
        name("solo5_app_main", boot & g.callers(g.callers(self["caml_startup_common"])))
        if not boot or not g.saying("xen/platform.c"):
            return
        name("platform_intr_ack_irq", g.with_code(g.sized(g.functions, most=24), "b0 00 e0 fe"))
        fenced = g.with_code(g.sized(g.functions, most=512), "0f ae f0 0f 31")  # mfence; rdtsc
        readers = g.callers(name("pvclock_monotonic", fenced))
        name("solo5_yield", g.with_code(readers, _HALT))
        timing = g.callers(name("solo5_clock_monotonic", g.sized(readers, most=12)))
        name("mirage_xen_evtchn_block_domain", g.with_code(timing, _HALT))
        boxing = g.callers(self["caml_alloc_custom"])
        clock = name("caml_get_monotonic_time", timing & g.callers(boxing))
        name("caml_copy_int64", g.callees(clock) & boxing)
