"""A stand-in for Pyroscope on loopback. It holds each push to the real one's default limits."""

import base64
import gzip
import json
import re
import ssl
import threading
import time
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple
from uuid import UUID

from tests.agent.formats.other_tools.consumers import pprof_stacks

_BURST, _RATE = 2 << 20, 4 << 20


class Push(NamedTuple):
    id: str
    labels: dict
    profile: bytes
    started: int


class Pyroscope(HTTPServer):
    """`script` holds statuses to answer first; `down` is the status while there is an outage."""

    def __init__(self, now=time.time_ns, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.now = now
        self.script = deque()
        self.down = None
        self.authorization = None
        self.over_series_limit = ()
        """The domains whose pushes get a 429."""
        self.gate = threading.Event()
        self.gate.set()
        self.requests = []
        """The time and the headers of each."""
        self.pushes = []
        self.violations = []
        self._allowance, self._allowed_at = _BURST, time.monotonic()
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def server_close(self):
        self.gate.set()
        self.shutdown()
        super().server_close()

    def stacks(self, folder):
        """The samples of each stack in all that was pushed, as `go tool pprof` reads each body."""
        paths = [folder / f"{number}.pb.gz" for number in range(len(self.pushes))]
        for path, push in zip(paths, self.pushes, strict=True):
            path.write_bytes(push.profile)
        return sum(map(pprof_stacks, paths[1:]), pprof_stacks(paths[0]))

    def ingest(self, body):
        (series,) = json.loads(body)["series"]
        labels = {label["name"]: label["value"] for label in series["labels"]}
        assert len(labels) == len(series["labels"]) <= 30, "labels"
        assert labels["service_name"] and labels["__name__"], "required labels"
        assert all(re.fullmatch(r"[a-zA-Z_]\w*", name, re.ASCII) for name in labels), "label name"
        assert re.fullmatch(r"[a-zA-Z_:][\w:]*", labels["__name__"], re.ASCII), "metric name"
        assert all(len(name) <= 1024 for name in labels), "label name length"
        assert all(len(value.encode()) <= 2048 for value in labels.values()), "label value"
        (sample,) = series["samples"]
        packed = base64.b64decode(sample["rawProfile"], validate=True)
        profile = gzip.decompress(packed)
        _check_profile(profile)
        (started,) = _fields(profile)[9]
        assert -600e9 <= self.now() - started <= 3600e9, "time"
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._allowed_at) * _RATE, _BURST)
        self._allowance, self._allowed_at = self._allowance - len(profile), now
        assert self._allowance >= 0, "rate"
        self.pushes.append(Push(str(UUID(sample["ID"])), labels, packed, started))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server.requests.append((time.monotonic(), self.headers))
        server.gate.wait()
        status = (
            server.down or (server.script and server.script.popleft()) or self._status_for(body)
        )
        # A careless proxy repeats what it was sent.
        answer = b"{}" if status == 200 else f"no: {self.headers['Authorization']}".encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        if status == 429:
            self.send_header("Retry-After", "1")
        if status == 307:
            self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(answer)

    def _status_for(self, body):
        if self.headers["Authorization"] != self.server.authorization:
            return 401
        if any(f'"{name}"'.encode() in body for name in self.server.over_series_limit):
            return 429
        try:
            assert self.path == "/push.v1.PusherService/Push", "path"
            assert self.headers["Content-Type"] == "application/json", "type"
            self.server.ingest(body)
        except (AssertionError, KeyError, ValueError) as error:
            self.server.violations.append(error)
            return 400
        return 200

    def log_message(self, *_):
        pass


def _check_profile(message):
    """What the real one would silently cut counts as a violation too."""
    assert len(message) <= 4 << 20, "size"
    profile = _fields(message)
    types, samples, mappings, locations, functions = (
        [_fields(entry) for entry in profile[number]] for number in range(1, 6)
    )
    strings = [text.decode() for text in profile[6]]
    assert strings[:1] == [""], "first string"
    assert all(len(text) <= 65_535 for text in profile[6]), "string length"
    assert types and len(samples) <= 16_000, "samples"
    labels = []
    for sample in samples:
        assert _count_packed(sample[1]) <= 1000, "stack depth"
        assert _count_packed(sample[2]) == len(types), "values"
        assert len(sample[3]) <= 100, "sample labels"
        labels += map(_fields, sample[3])
    assert all(any(entry[1]) for entry in locations + functions), "id"
    with_strings = (types + labels, (1, 2)), (mappings, (5, 6)), (functions, (2, 3, 4))
    for entries, numbers in with_strings:
        indexes = [index for entry in entries for number in numbers for index in entry[number]]
        assert max(indexes, default=0) < len(strings), "string index"
    assert not any("-" in strings[index] for entry in types for index in entry[1]), "sample type"


def _count_packed(chunks):
    return sum(byte < 0x80 for chunk in chunks for byte in chunk)


def _fields(message):
    """The values of a protobuf message's fields, by their numbers. Nested ones stay bytes."""
    fields, position = defaultdict(list), 0

    def varint():
        nonlocal position
        value = shift = 0
        while True:
            byte, position = message[position], position + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while position < len(message):
        key, value = varint(), varint()
        if key & 7 == 2:
            value, position = message[position : position + value], position + value
        fields[key >> 3].append(value)
    return fields
