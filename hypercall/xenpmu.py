"""vPMU's mode, and the pinning that decides whose counters dom0 reads in mode `all`."""

from enum import IntEnum

from construct import Int32ul, Int64ul

from hypercall.c_struct import Layout
from hypercall.layouts import DOMCTL, Op
from hypercall.xen import Xen

MODE_GET, MODE_SET = 0, 1
VERSION_MINOR = 1
DOMCTL_GETVCPUAFFINITY = 25
AFFINITY_HARD = 1


class Mode(IntEnum):
    OFF = 0
    SELF = 1
    HV = 2
    ALL = 4


PMU_PARAMS = Layout(
    "struct xen_pmu_params",
    24,
    version__maj=(0, Int32ul),
    version__min=(4, Int32ul),
    val=(8, Int64ul),
)
VCPU_AFFINITY = Layout(
    "struct xen_domctl_vcpuaffinity",
    40,
    vcpu=(0, Int32ul),
    flags=(4, Int32ul),
    cpumap_hard__bitmap=(8, Int64ul),
    cpumap_hard__nr_bits=(16, Int32ul),
)


def get_mode(xen: Xen) -> Mode:
    """Fails with EOPNOTSUPP unless Xen booted with vPMU, on a CPU that it knows, and dom0 is PV."""
    with xen.buffer(PMU_PARAMS.size) as params:
        xen.call("to tell vPMU's mode", Op.XENPMU_OP, MODE_GET, params.address)
        return Mode(PMU_PARAMS.parse(params.view).val)


def set_mode(xen: Xen, mode: Mode) -> None:
    """Fails with EBUSY while a guest exists that was created in mode `self` or `hv`."""
    request = PMU_PARAMS.build(version__min=VERSION_MINOR, val=mode)
    with xen.buffer(len(request), request) as params:
        xen.call("to set vPMU's mode", Op.XENPMU_OP, MODE_SET, params.address)


def allowed_cpus(xen: Xen, domain_id: int, vcpu: int) -> set[int]:
    """The physical CPUs that a vCPU may run on."""
    count = xen.physinfo().max_cpu_id + 1
    size = -(-count // 8)
    with xen.buffer(size) as bitmap:
        body = VCPU_AFFINITY.build(
            vcpu=vcpu,
            flags=AFFINITY_HARD,
            cpumap_hard__bitmap=bitmap.address,
            cpumap_hard__nr_bits=count,
        )
        request = xen.domctl_request(DOMCTL_GETVCPUAFFINITY, domain_id, body)
        with xen.buffer(DOMCTL.size, request) as call:
            xen.call(f"getvcpuaffinity on domain {domain_id}", Op.DOMCTL, call.address)
        bits = int.from_bytes(bitmap.view[:size], "little")
    return {cpu for cpu in range(count) if bits >> cpu & 1}
