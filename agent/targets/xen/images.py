"""Chooses the image to unwind and name a domain with, and never one that it is not running."""

from typing import NamedTuple

from agent.base.errors import AgentError
from agent.targets.image_options import ImageOptions
from agent.targets.xen import toolstack
from agent.targets.xen.kernel import has_processes
from hypercall.domains import Domain
from hypercall.guest_memory import open_memory
from hypercall.xen import Xen
from symbolize.errors import ImageError
from symbolize.image import Image, open_image
from symbolize.match import mismatch
from symbolize.recover import image_from_memory
from symbolize.words import ReadMemory

OTHER_SYSTEM = (
    "The guest is neither a unikernel nor a Linux with its symbol table (CONFIG_KALLSYMS), so only "
    "the running address is recorded."
)


class Choice(NamedTuple):
    image: Image | None
    notes: tuple[str, ...] = ()


def choose_image(xen: Xen, domain: Domain, options: ImageOptions) -> Choice:
    """The user's file, or else the toolstack's, or else what the guest's memory holds."""
    context = xen.vcpu_context(domain.id, 0)
    memory = open_memory(xen, domain)
    memory.use_page_tables(context.ctrlreg[0], context.ctrlreg[3], context.ctrlreg[4])
    try:
        if image := given_image(domain.name, memory.read, options):
            return Choice(image)
        kernel = toolstack.configured_kernel(xen, domain)
        trouble = f"{kernel} was not found" if kernel else "The toolstack names no kernel file"
        for path in toolstack.candidates(kernel) if kernel else ():
            try:
                image = open_image(path, options.debug_dirs)
                difference = mismatch(image, memory.read)
            except ImageError as error:
                trouble = f"The kernel file cannot be used ({error})"
                continue
            if not difference:
                return Choice(image)
            trouble = (
                "The kernel file was rebuilt since the guest booted, or the guest has changed its "
                f"own code ({difference})"
            )
        if has_processes(context):
            return Choice(None, (OTHER_SYSTEM,))
        found = image_from_memory(memory.read, context.user_regs__rip, sparing=memory.rationed)
        return _without_file(trouble, found)
    finally:
        memory.unmap()


def given_image(name: str, read: ReadMemory, options: ImageOptions) -> Image | None:
    image = options.load()
    if image and (difference := mismatch(image, read)):
        raise AgentError(
            f"'{name}' is not running this image: {difference}. Give the file that it was booted "
            "from, or leave out --elf"
        )
    return image


def _without_file(trouble: str, image: Image | None) -> Choice:
    if image:
        outcome = (
            "stacks and names come from the guest's own memory. If you have the file that it "
            "was booted from, `report --elf FILE` adds the other names"
        )
    else:
        outcome = (
            "only the running address is recorded, with no callers and no names. Give the "
            "file that the guest was booted from with --elf"
        )
    return Choice(image, (f"{trouble}, so {outcome}.",))
