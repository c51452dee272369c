"""What passes between a worker and its parent: a line of JSON, then arrays in NumPy's format. Nothing is pickled."""

import io
import json
from typing import IO, Any

import numpy as np

_ARRAY = "\0array"


def write_message(stream: IO[bytes], message: Any) -> None:
    arrays: list[bytes] = []

    def set_aside(array: Any) -> dict[str, int]:
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        arrays.append(buffer.getvalue())
        return {_ARRAY: len(arrays[-1])}

    line = json.dumps(message, default=set_aside).encode()
    stream.write(b"".join([line, b"\n", *arrays]))
    stream.flush()


def read_message(stream: IO[bytes]) -> Any:
    """Raises EOFError when the other side has gone."""

    def restore(fields: dict[str, Any]) -> Any:
        if _ARRAY not in fields:
            return fields
        content = stream.read(fields[_ARRAY])
        if len(content) < fields[_ARRAY]:
            raise EOFError
        return np.load(io.BytesIO(content), allow_pickle=False)

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return json.loads(line, object_hook=restore)
