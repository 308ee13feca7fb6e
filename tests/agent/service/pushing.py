"""Sets a daemon or a bare pusher to work against the stand-in for Pyroscope."""

from collections import Counter
from contextlib import contextmanager

from agent.base.units import SECOND
from agent.service.config.settings import PushSettings
from agent.service.push import pusher
from agent.service.store import Store
from tests.agent.recordings import STARTED, make_header
from tests.waiting import wait_until


def push_config(server, more="", top=""):
    return f'window = "1s"\n{top}\n[push]\nurl = "{server.url}"\n{more}'


def start(harness, server, more="", top=""):
    harness.start(push_config(server, more, top))


def drain(harness):
    wait_until(lambda: not harness.daemon.storage.store.outbox)


def outbox_files(harness):
    return len(list(harness.directory.glob("outbox/*")))


@contextmanager
def pushing(folder, server, recordings, now=STARTED + 60 * SECOND):
    """Offers ready-made windows, by their starts, to a pusher whose clock stands at `now`."""
    store, results = Store(folder), Counter()
    store.pushing, server.now = True, lambda: now
    for started, content in recordings.items():
        place, stream = store.create(make_header(started=started))
        stream.write(content)
        store.release(place)
    sender = pusher.Pusher(PushSettings(server.url), store.outbox, results, server.now)
    sender.start()
    try:
        yield store, results
    finally:
        sender.close()
        store.close()
