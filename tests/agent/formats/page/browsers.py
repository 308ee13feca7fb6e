"""Chromium and Firefox behind the same few calls. Each has one tab, which the tests share."""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.waiting import wait_until

TIMEOUT = 300


class Chromium:
    def __init__(self, tab):
        self.tab, self.problems = tab, []
        tab.set_default_timeout(1000 * TIMEOUT)
        for event in ("pageerror", "dialog"):
            tab.on(event, lambda what: self.problems.append(what))
        tab.on("console", lambda said: said.type != "error" or self.problems.append(said.text))
        tab.on("request", lambda r: r.is_navigation_request() or self.problems.append(r.url))
        self.go, self.reload, self.run = tab.goto, tab.reload, tab.evaluate
        self.press = tab.keyboard.press
        self.move, self.down, self.up = tab.mouse.move, tab.mouse.down, tab.mouse.up

    def resize(self, width, height):
        self.tab.set_viewport_size({"width": width, "height": height})


class Firefox:
    """Playwright needs a Firefox of its own making, so this speaks the Marionette protocol."""

    # WebDriver's codes for the keys that are not characters.
    KEYS = (
        *(("Backspace", 0x03), ("Enter", 0x06), ("Shift", 0x08), ("Escape", 0x0C), ("End", 0x10)),
        *(("Home", 0x11), ("ArrowLeft", 0x12), ("ArrowUp", 0x13), ("ArrowRight", 0x14)),
        ("ArrowDown", 0x15),
    )

    def __init__(self, stream):
        self.stream = stream
        self._receive()
        self._call("NewSession", timeouts={"script": 1000 * TIMEOUT})

    def _receive(self):
        length = b"".join(iter(lambda: self.stream.read(1) or b":", b":"))
        return json.loads(self.stream.read(int(length)))

    def _call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def _act(self, kind, *actions):
        self._call("PerformActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    @property
    def problems(self):
        return self.run("() => window.problems ?? []")

    def go(self, url):
        self._call("Navigate", url=url)
        self.run("() => { problems = []; onerror = (message) => void problems.push(message); }")

    def reload(self):
        self._call("Refresh")

    def run(self, function, argument=None):
        script = f"return ({function})(arguments[0]);"
        return self._call("ExecuteScript", script=script, args=[argument])["value"]

    def press(self, keys):
        codes = {name: chr(0xE000 + code) for name, code in self.KEYS}
        values = [codes.get(key, key) for key in keys.split("+")]
        downs = ({"type": "keyDown", "value": value} for value in values)
        self._act("key", *downs, *({"type": "keyUp", "value": value} for value in values[::-1]))

    def move(self, x, y):
        self._act("pointer", {"type": "pointerMove", "x": round(x), "y": round(y), "duration": 0})

    def down(self):
        self._act("pointer", {"type": "pointerDown", "button": 0})

    def up(self):
        self._act("pointer", {"type": "pointerUp", "button": 0})

    def resize(self, width, height):
        across, down = self.run("() => [outerWidth - innerWidth, outerHeight - innerHeight]")
        self._call("SetWindowRect", width=width + across, height=height + down)


@contextmanager
def chromium(_):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield Chromium(browser.new_page())


@contextmanager
def firefox(profile):
    (profile / "user.js").write_text('user_pref("marionette.port", 0);')
    command = ["firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile]
    port = profile / "MarionetteActivePort"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: port.exists() and port.read_text(), TIMEOUT)
            with socket.create_connection(("127.0.0.1", int(port.read_text()))) as connection:
                yield Firefox(connection.makefile("rwb"))
        finally:
            process.terminate()
