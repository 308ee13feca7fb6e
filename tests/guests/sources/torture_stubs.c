/* The C side of torture.ml. */
#include <caml/callback.h>
#include <caml/fail.h>
#include <caml/mlvalues.h>

/* Overwrites the registers through which an unwinder finds its way back to the OCaml stack. */
__attribute__((noipa)) static long scramble(long seed)
{
    for (int i = 0; i < 8; i++) {
        __asm__ volatile("mov %0, %%rbx; mov %0, %%rbp; mov %0, %%r13" : : "r"(seed) : "rbx", "rbp", "r13");
        seed = (seed * 31 + i) & 0xffff;
    }
    return seed;
}

value torture_c_call(value n)
{
    return Val_long(scramble(Long_val(n)));
}

value torture_noalloc(value n)
{
    return Val_long(scramble(Long_val(n)) + 1);
}

value torture_stack_arguments(value a, value b, value c, value d, value e, value f, value g, value h)
{
    return Val_long(scramble(a + b + c + d + e + f + g + h));
}

value torture_callback(value function, value argument)
{
    return Val_long(scramble(Long_val(caml_callback(function, argument))));
}

value torture_callback_catching(value function, value argument)
{
    return Val_bool(Is_exception_result(caml_callback_exn(function, argument)));
}

value torture_raise(value unit)
{
    caml_failwith("from C");
}
