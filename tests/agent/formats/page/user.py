"""Uses the page as a person would, with the mouse and the keyboard."""

import io

from agent.formats import Options, html
from agent.profile.comparison import compare
from tests.agent.recordings import Stack

ROW = 18
WORK = [
    Stack("main;Web.serve;Web.parse;memcpy", 100),
    Stack("main;Web.serve;Web.reply;memcpy", 200),
    Stack("main;Web.serve;Web.serve", 300),
    Stack("main;Dns.answer", 400, thread=1),
]
_READY = """() => new Promise(function check(done) {
  if (document.body?.dataset.ready === "") requestAnimationFrame(() => done(null));
  else setTimeout(check, 5, done);
})"""


def comparison_page(before, after, **options):
    stream = io.BytesIO()
    html.write_comparison(compare(before, after, **options), stream, Options())
    return stream.getvalue()


class User:
    def __init__(self, browser):
        self.browser, self.run = browser, browser.run

    def open(self, url):
        self.browser.go(url)
        self.run(_READY)

    def reload(self):
        self.browser.reload()
        self.run(_READY)

    def back(self):
        self.run("""() => new Promise((done) => {
            addEventListener("popstate", () => done(null), { once: true });
            history.back();
        })""")

    def texts(self, selector):
        """Of the elements that are displayed."""
        script = """(selector) => [...document.querySelectorAll(selector)]
            .filter((each) => each.checkVisibility()).map((each) => each.textContent)"""
        return self.run(script, selector)

    def text(self, selector):
        return "".join(self.texts(selector))

    def rows(self, table="#functions"):
        script = """(table) => [...document.querySelectorAll(`${table} tbody tr`)]
            .filter((row) => row.checkVisibility())
            .map((row) => [...row.cells].filter((cell) => cell.checkVisibility()))
            .map((cells) => cells.map((cell) => cell.textContent))"""
        return self.run(script, table)

    def names(self):
        return self.texts("#functions bdi")

    def place_of(self, selector, text=""):
        """The left, top, width and height of the first such element that starts with this text."""
        script = """([selector, text]) => {
            const all = [...document.querySelectorAll(selector)];
            const found = all.find((each) => each.textContent.startsWith(text));
            const { left, top, width, height } = found.getBoundingClientRect();
            return [left, top, width, height];
        }"""
        return self.run(script, [selector, text])

    def hover(self, selector, across=0.5, down=0.5, text=""):
        """Gives the lines of the tooltip."""
        left, top, width, height = self.place_of(selector, text)
        self.browser.move(left + across * width, top + down * height)
        return self.tooltip()

    def tooltip(self):
        return self.texts("#tooltip div")

    def point_at(self, across, row):
        left, top, width, _ = self.place_of("#graph-canvas")
        self.browser.move(left + across * width, top + (row + 0.5) * ROW)
        return self.tooltip()

    def click(self, selector=None, text="", **place):
        """With no selector, where the mouse is."""
        if selector:
            self.hover(selector, text=text, **place)
        self.browser.down()
        self.browser.up()

    def zoom(self, across, row):
        self.point_at(across, row)
        self.click()

    def drag(self, selector, start, end):
        self.hover(selector, start)
        self.browser.down()
        self.hover(selector, end)
        self.browser.up()

    def press(self, *keys):
        """Gives the line about the frame that the cursor is on."""
        for key in keys:
            self.browser.press(key)
        return self.text("#detail")

    def fill(self, selector, value):
        script = """([selector, value]) => {
            const control = Object.assign(document.querySelector(selector), { value });
            for (const name of ["input", "change"]) control.dispatchEvent(new Event(name));
        }"""
        self.run(script, [selector, value])

    def search(self, pattern):
        self.fill("#search", pattern)
        return self.text("#matched")

    def colour_at(self, across, row):
        script = """([across, y]) => {
            const canvas = document.getElementById("graph-canvas");
            return [...canvas.getContext("2d").getImageData(across * canvas.width, y, 1, 1).data];
        }"""
        return tuple(self.run(script, [across, row * ROW + 2])[:3])

    def labels(self):
        """The texts that the graph is drawn with. It changes the theme to have them drawn again."""
        script = """() => {
            const context = document.getElementById("graph-canvas").getContext("2d");
            const labels = new Set();
            context.fillText = (text) => labels.add(text);
            document.querySelector("[data-action=switchTheme]").click();
            delete context.fillText;
            return [...labels];
        }"""
        return self.run(script)

    def visible_rows(self):
        """The depths of the graph's rows that are in the window."""
        script = """() => {
            const graph = document.getElementById("graph");
            const { top, bottom } = graph.getBoundingClientRect();
            return [graph.scrollTop, graph.scrollTop + Math.min(bottom, innerHeight) - top];
        }"""
        top, bottom = self.run(script)
        return range(-int(-top // ROW), int(bottom // ROW))
