"""Opens Xen's stable libraries at run time, so that building needs no Xen headers."""

import ctypes
import os
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_ulong, c_void_p
from pathlib import Path
from typing import Any

from hypercall.errors import XenError

_HYPERVISOR_TYPE = Path("/sys/hypervisor/type")
_PRIVCMD = Path("/dev/xen/privcmd")
# One above XTL_CRITICAL: we report each failure ourselves.
_SILENT = 10

_SIGNATURES: dict[tuple[str, ...], dict[str, tuple[Any, ...]]] = {
    ("libc.so.6",): {"free": (None, c_void_p)},
    ("libxentoollog.so.1",): {"xtl_createlogger_stdiostream": (c_void_p, c_void_p, c_int, c_uint)},
    ("libxencall.so.1",): {
        "xencall_open": (c_void_p, c_void_p, c_uint),
        "xencall_close": (c_int, c_void_p),
        "xencall2": (c_int,),
        "xencall_alloc_buffer_pages": (c_void_p, c_void_p, c_size_t),
        "xencall_free_buffer_pages": (None, c_void_p, c_void_p, c_size_t),
        "xencall_buffers_never_fault": (c_int, c_void_p),
    },
    ("libxenforeignmemory.so.1",): {
        "xenforeignmemory_open": (c_void_p, c_void_p, c_uint),
        "xenforeignmemory_close": (c_int, c_void_p),
        "xenforeignmemory_map": (c_void_p, c_void_p, c_uint32, c_int, c_size_t, c_void_p, c_void_p),
        "xenforeignmemory_unmap": (c_int, c_void_p, c_void_p, c_size_t),
    },
    ("libxenstore.so.4", "libxenstore.so.3.0"): {
        "xs_open": (c_void_p, c_ulong),
        "xs_close": (None, c_void_p),
        "xs_read": (c_void_p, c_void_p, c_uint32, c_char_p, POINTER(c_uint)),
        "xs_watch": (c_bool, c_void_p, c_char_p, c_char_p),
        "xs_check_watch": (POINTER(c_char_p), c_void_p),
    },
}


def require_xen_host() -> None:
    if not _HYPERVISOR_TYPE.exists() or _HYPERVISOR_TYPE.read_text().strip() != "xen":
        raise XenError(
            "this machine is not a Xen host. Run this in dom0, or try --simulate for a "
            "simulated host"
        )


def require_root() -> None:
    if os.geteuid() != 0:
        raise XenError("talking to Xen needs root. Run this with sudo")


def require_control_domain() -> None:
    if not _PRIVCMD.exists():
        raise XenError(f"{_PRIVCMD} is missing. In dom0, run: modprobe xen-privcmd")


class Libraries:
    """The libraries' functions as attributes, and an open handle for each library."""

    def __init__(self) -> None:
        require_xen_host()
        require_root()
        require_control_domain()
        self._functions = {
            name: _declare(library, name, signature)
            for sonames, signatures in _SIGNATURES.items()
            for library in [_load(sonames)]
            for name, signature in signatures.items()
        }
        stderr = c_void_p.in_dll(ctypes.CDLL(None), "stderr")
        logger = self.xtl_createlogger_stdiostream(stderr, _SILENT, 0)
        self.call = _require_handle(self.xencall_open(logger, 0), str(_PRIVCMD))
        self.memory = _require_handle(self.xenforeignmemory_open(logger, 0), str(_PRIVCMD))
        self.store = _require_handle(self.xs_open(0), "xenstore (is xenstored running?)")
        # Without this device, buffers are not shared with a child, as the guardian needs.
        if not self.xencall_buffers_never_fault(self.call):
            raise XenError("/dev/xen/hypercall is missing. dom0 needs Linux 4.18 or later")

    def __getattr__(self, name: str) -> Any:
        return self._functions[name]

    def close(self) -> None:
        self.xs_close(self.store)
        self.xenforeignmemory_close(self.memory)
        self.xencall_close(self.call)


def last_error() -> OSError:
    code = ctypes.get_errno()
    return OSError(code, os.strerror(code))


def _load(sonames: tuple[str, ...]) -> ctypes.CDLL:
    for soname in sonames:
        try:
            return ctypes.CDLL(soname, use_errno=True)
        except OSError:
            continue
    raise XenError(f"cannot load {sonames[0]}. Install Xen's libraries, which come with xl")


def _declare(library: ctypes.CDLL, name: str, signature: tuple[Any, ...]) -> Any:
    function = library[name]
    function.restype, *function.argtypes = signature
    return function


def _require_handle(handle: int | None, what: str) -> int:
    if not handle:
        raise XenError(f"cannot open {what}: {last_error().strerror}. Run this as root in dom0")
    return handle
