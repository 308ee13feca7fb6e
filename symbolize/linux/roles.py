"""What the kernel is doing, by the names of the functions on its stack."""

import re

_INTERRUPT = re.compile(
    r"(asm_)?(sysvec_\w+|(common|spurious)_interrupt|exc_nmi|exc_xen_hypervisor_callback)"
    r"|irq_entries_start|xen_(pv_)?evtchn_do_upcall|xen_asm_exc_xen_hypervisor_callback"
    r"|__do_softirq|handle_softirqs"
)


def is_interrupt(name: str) -> bool:
    """Softirqs count too, wherever they run."""
    return bool(_INTERRUPT.fullmatch(name))


def is_idle_loop(name: str) -> bool:
    return name in ("do_idle", "cpu_startup_entry")


def is_panic(name: str) -> bool:
    return name in ("panic", "vpanic")
