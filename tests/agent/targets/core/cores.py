"""Writes a simulated domain as `xl dump-core` would. The lab's tests read what Xen writes."""

import struct

from hypercall.domains import find_domain
from hypercall.layouts import PAGE_SIZE, VCPU_CONTEXT
from hypercall.xen import Xen


def sections_of(host, name):
    xen = Xen(host)
    domain = find_domain(xen, name, preserved_too=True)
    # Out of order, as a PV guest's machine frames are, and with an unused entry at the end.
    frames = [*host.xl.domains[domain.id].machine.ram.frames]
    frames = frames[100:] + frames[:100]
    region = host.map_frames(domain.id, frames)
    pages = bytes(region.view) + bytes(PAGE_SIZE)
    region.close()
    frames.append(2**64 - 1)
    words = frames if domain.hvm else [word for pair in enumerate(frames) for word in pair]
    contexts = [xen.vcpu_context(domain.id, vcpu) for vcpu in range(domain.vcpus)]
    return {
        ".xen_prstatus": b"".join(
            VCPU_CONTEXT.build(**{name: each[name] for name in VCPU_CONTEXT.fields})
            for each in contexts
        ),
        ".xen_pages": pages,
        ".xen_pfn" if domain.hvm else ".xen_p2m": struct.pack(f"<{len(words)}Q", *words),
    }


def core_of(sections):
    names = "\0".join(["", *sections, ".shstrtab", ""]).encode()
    sections = {**sections, ".shstrtab": names}
    count = len(sections) + 1
    headers, offset = [bytes(64)], 64 + 64 * count
    for name, content in sections.items():
        at, kind = names.index(f"{name}\0".encode()), 3 if content is names else 1
        headers.append(struct.pack("<IIQQQQ24x", at, kind, 0, 0, offset, len(content)))
        offset += len(content)
    identity = b"\x7fELF\x02\x01\x01"
    header = struct.pack(
        "<16sHHIQQQIHHHHHH", identity, 4, 62, 1, 0, 0, 64, 0, 64, 56, 0, 64, count, count - 1
    )
    return b"".join([header, *headers, *sections.values()])
