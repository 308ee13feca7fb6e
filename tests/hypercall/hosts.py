"""The two hosts of the contract suite, with the little of a toolstack that it needs."""

import subprocess
from pathlib import Path

from hypercall.domains import find_domain
from hypercall.xen import Xen
from symbolize.image import open_image
from tests import guests

_BOOT_TIME = 100_000_000


class Host:
    def __init__(self, transport):
        self.transport = transport
        self.xen = Xen(transport)

    def create(self, guest):
        self._create(guest, guests.build(guest), guests.GUESTS[guest])
        self.let_run(_BOOT_TIME)
        domain = find_domain(self.xen, guest)
        assert self.eventually(lambda: self._has_booted(domain, guest))
        return domain

    def _has_booted(self, domain, guest):
        if self.xen.vcpu_info(domain.id, 0).blocked:
            return True
        work = open_image(guests.build(guest)).symbols.find("compress")
        rip = self.xen.vcpu_context(domain.id, 0).user_regs__rip
        return work.address <= rip < work.address + work.size

    def let_run(self, nanoseconds):
        self.transport.sleep_until(self.transport.now() + nanoseconds)

    def eventually(self, condition):
        for _ in range(2000):
            if condition():
                return True
            self.let_run(10_000_000)
        return False


class Simulated(Host):
    def __init__(self, version=(4, 17)):
        from sim.host import SimulatedHost

        super().__init__(SimulatedHost(0, version=version))

    def _create(self, name, image, facts):
        self.transport.xl.create(name, image, vcpus=facts.vcpus, memory_mib=facts.memory_mib)

    def destroy(self, domain):
        self.transport.xl.destroy(self.transport.xl.domains[domain.id])

    def close(self):
        self.transport.close()


class Real(Host):
    """Works only in the lab's dom0."""

    def __init__(self):
        from hypercall.native import NativeTransport

        super().__init__(NativeTransport())
        self._ours = set()

    def _create(self, name, image, facts):
        config = Path(f"/guests/{name}.cfg")
        config.write_text(
            f'name="{name}"\ntype="{facts.type}"\nkernel="{image}"\n'
            f'memory={facts.memory_mib}\nvcpus={facts.vcpus}\ncpus="1-{facts.vcpus}"\n'
        )
        # Without -e, a monitor process would stay behind.
        subprocess.run(["xl", "create", "-q", "-e", config], check=True)
        self._ours.add(name)

    def destroy(self, domain):
        subprocess.run(["xl", "destroy", domain.name], check=True)
        self._ours.remove(domain.name)

    def close(self):
        self.transport.close()
        for name in self._ours:
            subprocess.run(["xl", "destroy", name], check=True)
