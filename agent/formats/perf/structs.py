"""The fixed structures of perf.data, after Linux's include/uapi/linux/perf_event.h and header.c."""

from construct import (
    Bytes,
    BytesInteger,
    Const,
    Int8ul,
    Int16ul,
    Int32ul,
    Int64ul,
    Padded,
    Padding,
    Struct,
)

_MAGIC = b"PERFILE2"
ATTR_SIZE = 128

PIPE_HEADER = Struct("magic" / Const(_MAGIC), "size" / Const(16, Int64ul))
SECTION = Struct("offset" / Int64ul, "size" / Int64ul)
FILE_HEADER = Struct(
    "magic" / Const(_MAGIC),
    "size" / Int64ul,
    "attr_size" / Int64ul,
    "attrs" / SECTION,
    "data" / SECTION,
    "event_types" / Padding(SECTION.sizeof()),
    "feature_bits" / BytesInteger(32, swapped=True),
)
ATTR = Padded(
    ATTR_SIZE,
    Struct(
        "type" / Int32ul,
        "size" / Const(ATTR_SIZE, Int32ul),
        "config" / Int64ul,
        "sample_freq" / Int64ul,
        "sample_type" / Int64ul,
        "read_format" / Const(0, Int64ul),
        "flags" / Int64ul,
    ),
)

RECORD_HEADER = Struct("type" / Int32ul, "misc" / Int16ul, "size" / Int16ul)
# A name follows each of these two.
COMM = Struct("pid" / Int32ul, "tid" / Int32ul)
MMAP2 = Struct(
    *COMM.subcons,
    "address" / Int64ul,
    "length" / Int64ul,
    "file_offset" / Int64ul,
    "build_id_size" / Const(20, Int8ul),
    Padding(3),
    "build_id" / Bytes(20),
    "protection" / Int32ul,
    "flags" / Int32ul,
)
# It ends every record of the kernel's kinds but a sample.
SAMPLE_ID = Struct(
    *COMM.subcons, "time" / Int64ul, "cpu" / Const(0, Int32ul), Padding(4), "id" / Int64ul
)
