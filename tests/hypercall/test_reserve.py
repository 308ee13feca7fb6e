"""What mappings may take from a guest whose memory is populated on demand."""

from dataclasses import replace

import pytest

from hypercall.domains import find_domain
from hypercall.guest_memory import open_memory
from hypercall.layouts import PAGE_SIZE
from hypercall.xen import Xen
from sim.host import SimulatedHost
from tests import guests

BLANK = bytes(PAGE_SIZE)
TEXT = 0x10_0000


class Guest:
    """It has a reserve of 160 pages, of which we may take 10."""

    def __init__(self):
        host = SimulatedHost(0)
        settings = {"memory_mib": 16, "on_demand_pages": 1000, "on_demand_cache": 160}
        self.domain = host.xl.create("web", guests.build("c-split"), **settings)
        xen = Xen(host)
        self.memory = open_memory(xen, find_domain(xen, "web"))
        self.memory.use_page_tables(0, 0, 0)
        self.untouched = range(self.domain.machine.ram.frames.stop, 1 << 20)

    def read_untouched(self, count):
        return [self.memory.read(frame * PAGE_SIZE, PAGE_SIZE) for frame in self.untouched[:count]]


@pytest.fixture
def guest():
    return Guest()


def test_untouched_pages_take_a_sixteenth_of_the_reserve(guest):
    assert guest.read_untouched(200) == [BLANK] * 10 + [None] * 190
    assert len(guest.domain.populated) == 10


def test_one_long_read_takes_no_more(guest):
    assert guest.memory.read(guest.untouched[0] * PAGE_SIZE, 200 * PAGE_SIZE) is None
    assert len(guest.domain.populated) == 10


def test_populated_pages_are_free_even_if_they_are_blank(guest):
    assert guest.memory.read(8 << 20, 500 * PAGE_SIZE) == BLANK * 500
    assert guest.read_untouched(10) == [BLANK] * 10


def test_pages_in_use_stay_readable_when_our_share_is_spent(guest):
    code = guest.memory.read(TEXT, 16)
    guest.read_untouched(20)
    guest.memory.unmap()
    assert any(code)
    assert guest.memory.read(TEXT, 16) == code


def test_what_xen_takes_back_may_be_spent_again(guest):
    guest.read_untouched(20)
    guest.domain.populated.clear()
    assert guest.read_untouched(11) == [BLANK] * 10 + [None]


def test_our_share_shrinks_with_the_reserve(guest):
    guest.domain.populated.update(guest.untouched[500:628])
    assert guest.read_untouched(3) == [BLANK] * 2 + [None]


def test_the_limit_ends_once_the_guest_has_ballooned_down(guest):
    guest.read_untouched(20)
    assert guest.memory.rationed
    guest.domain.config = replace(guest.domain.config, on_demand_pages=160)
    assert guest.read_untouched(100) == [BLANK] * 100
    assert not guest.memory.rationed
