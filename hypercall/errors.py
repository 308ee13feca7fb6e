"""What can go wrong between us and Xen."""


class XenError(Exception):
    """Xen cannot be reached or refused a call. The message says why and what to try."""
