"""Values and arrays on a pipe or in a log: a line of JSON, the arrays' bytes, and a newline. Nothing is pickled."""

import json
import math
from typing import IO, Any

import numpy as np

_ARRAY = "\0array"


def write_message(stream: IO[bytes], message: Any) -> None:
    arrays: list[bytes] = []

    def set_aside(values: Any) -> dict[str, Any]:
        array = np.asarray(values)
        if array.dtype.hasobject:
            raise TypeError(f"a {type(values).__name__} is neither JSON nor an array of numbers")
        arrays.append(array.tobytes())
        return {_ARRAY: (array.dtype.str, array.shape)}

    line = json.dumps(message, default=set_aside).encode()
    stream.write(b"".join([line, b"\n", *arrays, b"\n"]))
    stream.flush()


def read_message(stream: IO[bytes]) -> Any:
    """Raises EOFError where the writer has gone, or was cut off within the message."""

    def restore(fields: dict[str, Any]) -> Any:
        if _ARRAY not in fields:
            return fields
        dtype, shape = fields[_ARRAY]
        size = np.dtype(dtype).itemsize * math.prod(shape)
        content = stream.read(size)
        if len(content) < size:
            raise EOFError
        return np.frombuffer(content, dtype).reshape(shape).copy()

    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    message = json.loads(line, object_hook=restore)
    if stream.read(1) != b"\n":
        raise EOFError
    return message
