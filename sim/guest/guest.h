/* A stand-in for a MirageOS web server. It has the names and call structure of one, but the work
   is only counting: there is no OCaml, no network and no heap. */

typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
typedef __UINTPTR_TYPE__ uintptr_t;

/* Declares a function under the symbol that OCaml 5 would give it. */
#define OCAML(name, symbol) __attribute__((noipa)) void name(void) __asm__("caml" symbol)
#define C_FUNCTION __attribute__((noipa))

typedef void (*closure)(void);

/* Spends about three instructions a step in the calling function. */
static inline __attribute__((always_inline)) void work(unsigned steps)
{
    while (steps--)
        __asm__ volatile("nop");
}

unsigned random_below(unsigned limit) __asm__("caml_lxm_next");
void caml_call_gc(void);
void caml_hash(void);
void caml_compare(void);
void caml_blit_bytes(unsigned size);
void mirage_tcpip_ones_complement_checksum(unsigned size);
void mirage_xen_gnttab_map(void);
void mirage_xen_evtchn_notify(void);
void mirage_xen_evtchn_block_domain(unsigned microseconds);

extern int minor_heap_left;

static inline __attribute__((always_inline)) void allocate(int words)
{
    if ((minor_heap_left -= words) < 0)
        caml_call_gc();
}

/* Resolves a promise: runs `callback` under Lwt's frames, `links` promises further on. */
void lwt_wakeup(closure callback, unsigned links) __asm__("camlLwt.wakeup_general_1012");
OCAML(unikernel_entry, "Dune__exe__Main.entry");
