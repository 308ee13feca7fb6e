"""Takes a snapshot, profiles its heap and writes the outputs."""

from contextlib import ExitStack, closing

from agent.capture.heap import heap_header, ocaml_program, record_heap
from agent.cli.outputs import Outputs
from agent.cli.recording_run import summarise
from agent.cli.snapshots import open_source, take
from agent.cli.status import ProgressLine
from agent.cli.target_options import TargetOptions
from agent.recording.sink import Tee
from symbolize.ocaml.heap.analysis import outside_collection, profile_heap


def run_heap(target: TargetOptions, outputs: Outputs) -> None:
    with open_source(target) as source:
        # What cannot be read is refused before it is paused.
        runtime = ocaml_program(source.glance()).runtime
        snapshot = take(source, outside_collection(runtime))
        with closing(ProgressLine("Following the heap")) as progress:
            heap = profile_heap(ocaml_program(snapshot), progress.show)
    with ExitStack() as files:
        (writers,) = outputs.open([heap_header(snapshot, heap)], files)
        record_heap(snapshot, heap, Tee(*writers))
        profile = outputs.finish()
    summarise(profile, outputs, idle=False, shares_terminal=False)
