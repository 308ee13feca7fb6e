"""Has the C compiler check our layouts and constants against a release's public headers."""

import importlib
import pkgutil
import subprocess

import hypercall
from hypercall import layouts
from hypercall.c_struct import Layout

_HEADERS = "xen domctl sysctl version memory sched hvm/save trace xenoprof pmu"
_PREFIXES = {
    layouts.Domctl: "XEN_DOMCTL_",
    layouts.Sysctl: "XEN_SYSCTL_",
    layouts.XenVersion: "XENVER_",
    layouts.MemoryOp: "XENMEM_",
    layouts.DomainFlag: "XEN_DOMINF_",
    layouts.Op: "__HYPERVISOR_",
}
# It grows with most releases, but lies in a sysctl, whose own size is checked.
_OPEN_ENDED = {layouts.PHYSINFO}


def complaints(include, version) -> str:
    """The compiler's errors, given the folder that holds `xen/xen.h`."""
    source = ["#define __XEN_TOOLS__", "#include <stddef.h>", "#include <stdint.h>"]
    source += [f"#include <xen/{name}.h>" for name in _HEADERS.split()]
    source += [f'_Static_assert({claim}, "{claim}");' for claim in claims(version)]
    command = ["gcc", "-fsyntax-only", "-I", include, "-x", "c", "-"]
    return subprocess.run(command, input="\n".join(source), text=True, capture_output=True).stderr


def claims(version):
    release = layouts.RELEASES[version]
    yield f"XEN_DOMCTL_INTERFACE_VERSION == {release.domctl_version}"
    yield f"XEN_SYSCTL_INTERFACE_VERSION == {release.sysctl_version}"
    yield f"XEN_DOMINF_shutdownshift == {layouts.SHUTDOWN_SHIFT}"
    yield f"XEN_EXTRAVERSION_LEN == {layouts.EXTRAVERSION_SIZE}"
    yield f"HVM_SAVE_CODE(CPU) == {layouts.HVM_SAVE_CODE_CPU}"
    for name in "DOMID_SELF", "DOMID_XEN", "DOMID_IDLE":
        yield f"{name} == {getattr(layouts, name)}"
    yield f"XEN_DOMCTL_SCHEDOP_getinfo == {layouts.SCHEDOP_GETINFO}"
    for scheduler in layouts.SchedulerId:
        yield f"XEN_SCHEDULER_{scheduler.name} == {scheduler.value}"
    for number, reason in enumerate(layouts.SHUTDOWN_REASONS):
        yield f"SHUTDOWN_{reason} == {number}"
    for constants, prefix in _PREFIXES.items():
        for constant in constants:
            yield f"{prefix}{constant.name.lower()} == {constant.value}"
    for layout in _layouts():
        if layout.c_type != release.domain_info.c_type or layout is release.domain_info:
            yield from _layout_claims(layout)


def _layouts():
    for module in pkgutil.walk_packages(hypercall.__path__, "hypercall."):
        values = vars(importlib.import_module(module.name)).values()
        yield from (value for value in values if isinstance(value, Layout) and value.c_type)


def _layout_claims(layout):
    if layout not in _OPEN_ENDED:
        yield f"sizeof({layout.c_type}) == {layout.size}"
    for name, (offset, kind) in layout.fields.items():
        member = name.replace("__", ".")
        yield f"offsetof({layout.c_type}, {member}) == {offset}"
        yield f"sizeof((({layout.c_type} *)0)->{member}) == {kind.sizeof()}"
