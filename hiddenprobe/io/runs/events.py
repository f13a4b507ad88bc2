"""The scalars in a TensorBoard file of events."""

import struct
from pathlib import Path

from hiddenprobe.io.runs.logs import TORN, UNREADABLE, LogReader, Metrics

HEADER, CHECKSUM = struct.Struct("<QI"), 4  # each record has a length and two checksums around it
MAX_SCALAR_BYTES = 2**14  # a longer record holds an image or the like, and is not read


def read_events(file: Path, reader: LogReader) -> list[tuple[int, Metrics]]:
    """Return each event's step and scalars, in the order in which they were written."""
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    events = []
    try:
        size = file.stat().st_size
        with file.open("rb") as stream:
            while stream.tell() < size:
                length = HEADER.unpack(stream.read(HEADER.size))[0]
                if stream.tell() + length + CHECKSUM > size:
                    raise EOFError
                if length > MAX_SCALAR_BYTES:
                    stream.seek(length + CHECKSUM, 1)
                    continue
                event = Event.FromString(stream.read(length + CHECKSUM)[:length])
                scalars = {
                    each.tag: each.simple_value
                    for each in event.summary.value
                    if each.HasField("simple_value")
                }
                if scalars:
                    events.append((event.step, scalars))
    except (EOFError, struct.error, DecodeError):
        reader.problems.append((TORN, file))
    except OSError:
        reader.problems.append((UNREADABLE, file))
    return events
