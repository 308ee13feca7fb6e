/* A PV guest that tells Xen where its list of machine frames is, as Mini-OS and Linux do.
   `xl dump-core` cannot do without that. */
#include "guest.h"

enum { UPDATE_VA_MAPPING = 14, PRESENT_WRITABLE = 3, INVALIDATE_PAGE = 2, PER_PAGE = 512 };
/* Words of `start_info`, and of `shared_info`. */
enum { PAGES = 4, SHARED_INFO = 5, FRAME_LIST = 13, MAX_PFN = 386, LIST_OF_LISTS = 387 };

static _Alignas(4096) volatile uint64_t shared[PER_PAGE], lists[PER_PAGE], list_of_lists[PER_PAGE];

__attribute__((noipa)) void serve(void)
{
    for (;;)
        ;
}

void guest_main(long unused, uint64_t *start_info)
{
    uint64_t *frames = (uint64_t *)start_info[FRAME_LIST];
    long number = UPDATE_VA_MAPPING, address = (long)shared, flags = INVALIDATE_PAGE;
    long entry = start_info[SHARED_INFO] | PRESENT_WRITABLE;
    __asm__ volatile("syscall"
                     : "+a"(number), "+D"(address), "+S"(entry), "+d"(flags)
                     :
                     : "rcx", "r11", "memory");
    for (uint64_t page = 0; page * PER_PAGE < start_info[PAGES]; page++)
        lists[page] = frames[(uint64_t)frames / 4096 + page];
    list_of_lists[0] = frames[(uint64_t)lists / 4096];
    shared[LIST_OF_LISTS] = frames[(uint64_t)list_of_lists / 4096];
    shared[MAX_PFN] = start_info[PAGES];
    serve();
}
