"""llvm-symbolizer, as the reference for lines and inlined frames."""

import json
import os
import random
import subprocess

from symbolize.lines import resolve


def llvm_chains(path, addresses):
    """(file, line) of each frame, innermost first; empty where it knows no file."""
    command = ["llvm-symbolizer", f"--obj={path}", "--output-style=JSON", "--inlines"]
    asked = "".join(f"{address:#x}\n" for address in addresses)
    output = subprocess.run(command, input=asked, capture_output=True, text=True, check=True).stdout
    frames = (json.loads(line)["Symbol"] for line in output.splitlines())
    return [_normal((f["FileName"], f["Line"]) for f in chain) for chain in frames]


def _normal(chain):
    chain = [(os.path.normpath(file), line) for file, line in chain]
    return chain if any(line for _, line in chain) else []


def random_addresses(image, count):
    start, end = max(image.text_ranges, key=lambda span: span[1] - span[0])
    return random.Random(1).sample(range(start, end), min(count, end - start))


def disagreements(image, addresses, chains=None):
    """The addresses at which we differ from llvm-symbolizer, and how many it has lines for."""
    chains = resolve(image, addresses) if chains is None else chains
    expected = llvm_chains(image.path, addresses)
    ours = [_normal((f.file, f.line) for f in chains.get(address, ())) for address in addresses]
    rows = zip(addresses, ours, expected, strict=True)
    return [row for row in rows if row[1] != row[2]], sum(map(bool, expected))
