"""xenstore, and the files in which libxl keeps each domain's configuration."""

import json

from sim.domain import SimulatedDomain


class Xenstore:
    def __init__(self) -> None:
        self._keys: dict[str, bytes] = {}
        self._configs: dict[tuple[int, str], bytes] = {}
        self._watches: list[str] = []
        self._fired: list[str] = []

    def read(self, path: str) -> bytes | None:
        if path in self._keys:
            return self._keys[path]
        is_directory = any(key.startswith(f"{path}/") for key in self._keys)
        return b"" if is_directory else None

    def write(self, path: str, value: bytes) -> None:
        self._keys[path] = value
        self.fire(path)

    def watch(self, path: str) -> None:
        self._watches.append(path)
        self._fired.append(path)

    def fire(self, path: str) -> None:
        self._fired += [watch for watch in self._watches if _is_within(path, watch)]

    def events(self) -> list[str]:
        fired, self._fired = self._fired, []
        return fired

    def config(self, domain_id: int, uuid: str) -> bytes | None:
        return self._configs.get((domain_id, uuid))

    def introduce(self, domain: SimulatedDomain) -> None:
        home, name = f"/local/domain/{domain.id}", domain.name.encode(errors="surrogateescape")
        self.write(f"{home}/name", name)
        self.write(f"{home}/domid", b"%d" % domain.id)
        if domain.config:
            self.write(f"{home}/vm", f"/vm/{domain.uuid}".encode())
            self.write(f"/vm/{domain.uuid}/name", name)
            if not domain.hvm:
                self.write(f"/vm/{domain.uuid}/image/kernel", bytes(domain.config.elf))
        self.fire("@introduceDomain")

    def save_config(self, domain: SimulatedDomain) -> None:
        assert domain.config
        kind, kilobytes = "pvh" if domain.hvm else "pv", domain.config.memory_mib * 1024
        config = {
            "c_info": {"type": kind, "name": domain.name, "uuid": domain.uuid},
            "b_info": {
                "max_vcpus": len(domain.vcpus),
                "max_memkb": kilobytes + 4 * domain.config.on_demand_pages,
                "target_memkb": kilobytes,
                "kernel": str(domain.config.elf),
                f"type.{kind}": {},
            },
            "on_reboot": "restart",
        }
        # libxl writes the string's terminator too.
        self._configs[domain.id, domain.uuid] = json.dumps(config, indent=4).encode() + b"\n\0"

    def remove(self, domain: SimulatedDomain) -> None:
        self._configs.pop((domain.id, domain.uuid), None)
        for root in (f"/local/domain/{domain.id}", f"/vm/{domain.uuid}"):
            for key in [key for key in self._keys if _is_within(key, root)]:
                del self._keys[key]
            self.fire(root)


def _is_within(path: str, root: str) -> bool:
    return path == root or path.startswith(f"{root}/")
