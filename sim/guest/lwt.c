/* The frames that Lwt puts between whoever resolves a promise and the code that waits for it. */
#include "guest.h"

#define LWT(name, symbol)                                                        \
    void name(closure callback, unsigned links) __asm__("camlLwt." symbol);      \
    __attribute__((noipa)) void name(closure callback, unsigned links)

void resolve(closure callback, unsigned links) __asm__("camlLwt.resolve_951");

LWT(bind_callback, "callback_1187")
{
    work(10);
    allocate(12);
    if (links)
        resolve(callback, links - 1);
    else
        callback();
}

LWT(iter_callback_list, "iter_callback_list_905")
{
    work(8);
    bind_callback(callback, links);
}

LWT(run_in_resolution_loop, "run_in_resolution_loop_931")
{
    work(4);
    iter_callback_list(callback, links);
}

LWT(resolve, "resolve_951")
{
    work(6);
    run_in_resolution_loop(callback, links);
}

__attribute__((noipa)) void lwt_wakeup(closure callback, unsigned links)
{
    resolve(callback, links);
}
