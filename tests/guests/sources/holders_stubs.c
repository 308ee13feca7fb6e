/* The C side of holders.ml. */
#include <unistd.h>

#include <caml/memory.h>
#include <caml/mlvalues.h>

static value kept = Val_unit;

value holders_keep(value text)
{
    kept = text;
    caml_register_global_root(&kept);
    return Val_unit;
}

value holders_exec(value unit)
{
    execl("/proc/self/exe", "holders", NULL);
    return unit;
}
