"""Asks the toolstack which file a domain was booted from.

xl, libvirt and Qubes all go through libxl, which keeps the configuration. Nothing here comes from
the keys that a guest can write.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from hypercall.domains import Domain
from hypercall.xen import Xen

_XL_CONFIGS = Path("/etc/xen")


def configured_kernel(xen: Xen, domain: Domain) -> str | None:
    """`kernel=` exactly as it was written, or None if the toolstack does not say."""
    config = xen.transport.domain_config(domain.id, domain.uuid)
    try:
        return json.loads((config or b"").rstrip(b"\0"))["b_info"]["kernel"]
    except (ValueError, KeyError):
        # Only a PV domain has this key, but it has it under any toolstack.
        kernel = xen.transport.read_store(f"/vm/{domain.uuid}/image/kernel")
        return os.fsdecode(kernel) if kernel else None


def candidates(kernel: str) -> list[Path]:
    """The files that `kernel` may mean. The caller must check them against the guest."""
    folders = [Path("/")] if Path(kernel).is_absolute() else _likely_folders()
    paths = dict.fromkeys((folder / kernel).absolute() for folder in folders)
    # Path.is_file raises for a name that is too long, as a word of xl's command line may be.
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113


def describe_kernel(xen: Xen, domain: Domain) -> str:
    """The file, or why there is none, in a few words."""
    if domain.id == 0:
        return "(dom0 cannot be profiled)"
    if not (kernel := configured_kernel(xen, domain)):
        return "(the toolstack names none; use --elf)"
    return " or ".join(map(str, candidates(kernel))) or f"({kernel} is missing; use --elf)"


def _likely_folders() -> Iterator[Path]:
    """xl does not keep the folder that it was run in, but its monitor process gives hints."""
    import psutil

    for process in psutil.process_iter(["name", "uids"]):
        # Any user can give a process that name.
        if process.info["name"] != "xl" or process.info["uids"].real != 0:
            continue
        try:
            hints = process.as_dict(["environ", "cmdline", "cwd"])
        except psutil.NoSuchProcess:
            continue
        folder = Path((hints["environ"] or {}).get("PWD") or hints["cwd"] or "/")
        yield folder
        yield from ((folder / word).parent for word in (hints["cmdline"] or [])[2:])
    yield Path.cwd()
    yield _XL_CONFIGS
