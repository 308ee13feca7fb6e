"""Times names, lines and the image check on a large, generated OCaml image.

It has over 15 MB and over 20,000 functions. Each figure is the CPU time of a fresh process,
imports included, as the median of five runs.
"""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.cache import cached, run_tool

MODULES, DEFINITIONS, ADDRESSES, RUNS = 50, 200, 5000, 5
BARE = "apart/bare.xen"  # beside the unstripped build, it would get its symbols from that
DEFINITION = """
let[@inline never] f{n} table key items =
  let found = Hashtbl.find_opt table (key + {n}) in
  let label = string_of_int key ^ ":{n}:" ^ String.concat "," items in
  let sizes = List.map (fun item -> (String.uppercase_ascii item, key + {n})) items in
  match found with
  | Some (old, _) when compare old label > 0 -> Hashtbl.replace table key (label, sizes); Error old
  | Some (_, rest) -> Hashtbl.add table {n} (String.trim label, List.rev_append rest sizes); Ok key
  | None -> Ok (List.length sizes + Hashtbl.hash (label, items))
"""


def large_image():
    source = "".join(DEFINITION.format(n=n) for n in range(DEFINITIONS))

    def fill(folder):
        files = [f"unit{number}.ml" for number in range(MODULES)]
        for file in files:
            (folder / file).write_text(source)
        link = ("-ccopt", "-no-pie", "-ccopt", "-Wl,--no-export-dynamic,--build-id=none")
        run_tool("ocamlopt", "-g", *link, *files, "-o", "large.xen", cwd=folder)
        (folder / BARE).parent.mkdir()
        run_tool("strip", "large.xen", "-o", BARE, cwd=folder)

    return cached("names/large", [source, MODULES, BARE], fill) / "large.xen"


def start_up(path):
    """What comes before the first sample. The image stands in for the guest's memory."""
    from symbolize.image import open_image
    from symbolize.lookup import Names
    from symbolize.match import mismatch
    from symbolize.ocaml.frametable import read_frame_table

    image = open_image(path)
    assert read_frame_table(image)
    assert mismatch(image, image.read) is None
    return image, Names(image)


def first_sample(path):
    """All that `record` loads and builds before its first tick, but for the hypercalls."""
    import agent.cli.attach
    import agent.cli.main
    import agent.cli.recording_run  # noqa: F401
    from agent.targets.xen.idling import idle_addresses
    from symbolize.runtimes import build_table
    from symbolize.unwind.walker import Walker

    image, _ = start_up(path)
    Walker([(build_table(image), 0)])
    idle_addresses(image, hvm=True)


def text_hash(path):
    assert start_up(path)[0].text_hash


def sampled(image):
    start, end = max(image.text_ranges, key=lambda span: span[1] - span[0])
    return range(start, end, (end - start) // ADDRESSES + 1)


def names(path):
    image, found = start_up(path)
    assert sum(found.function_at(a) is not None for a in sampled(image)) > 0.9 * ADDRESSES


def lines(path):
    from symbolize.image import open_image
    from symbolize.lines import resolve

    image = open_image(path)
    assert resolve(image, sampled(image))


STEPS = {
    "open, frame table, image check": start_up,
    "everything before the first sample": first_sample,
    "the first and the text hash": text_hash,
    f"the first and names for {ADDRESSES} addresses": names,
    f"open and lines for {ADDRESSES} addresses": lines,
}


def measure(step, path):
    """Runs in the fresh process."""
    before = time.process_time()
    STEPS[step](Path(path))
    status = Path("/proc/self/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) >> 10
    print(json.dumps([time.process_time() - before, peak]))


def main():
    from symbolize.image import open_image
    from tests.symbolize.oracle import disagreements

    path = large_image()
    image = open_image(path)
    print(f"{path.stat().st_size / 1e6:.1f} MB, {len(image.bounds.starts)} functions")
    for target in (path, path.parent / BARE):
        for step in STEPS:
            command = [sys.executable, "-m", __spec__.name, step, target]
            runs = [json.loads(subprocess.check_output(command)) for _ in range(RUNS)]
            seconds, peak = map(statistics.median, zip(*runs, strict=True))
            print(f"{target.name:10} {step:40} {seconds:6.3f} s {peak:4} MB peak")
    differing, known = disagreements(image, sampled(image))
    print(f"lines differ from llvm-symbolizer at {len(differing)} of {known} addresses")


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
