"""Small Xen guests with known behaviour, built from our own sources."""

from tests.guests.builder import build
from tests.guests.catalogue import C_SPLIT, GUESTS, SECOND_VCPU_SPLIT, Guest

__all__ = ["C_SPLIT", "GUESTS", "SECOND_VCPU_SPLIT", "Guest", "build"]
