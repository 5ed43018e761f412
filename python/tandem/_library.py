"""Calls the checker's library.

Each call has a process of its own. The library brings its own C++ runtime and protobuf, whose versions would
clash with those that NumPy or a framework has already loaded. A plugin that has been rebuilt is also loaded afresh.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tandem._errors import BadInputError, RunError, error_for
from tandem._installation import prefix

# A message of check/messages/check.proto, by the names of its fields.
Fields = dict[str, Any]

# DLPack's codes for NumPy's kinds of element.
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_BFLOAT_CODE = 4
_PLAIN_TYPES: tuple[type, ...] = (bool, int, float, str, bytes)


def _pack(value: Any) -> object:
    """Gives the form that _library_process.py reads."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in _TYPE_CODES or value.itemsize > 8:
            raise BadInputError(f"Tandem has no element type for an array of {value.dtype}")
        data = value.astype(value.dtype.newbyteorder("="), copy=False).tobytes()
        return _TYPE_CODES[value.dtype.kind], 8 * value.itemsize, value.shape, data
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise BadInputError(f"{value} does not fit in 64 bits")
    for plain in _PLAIN_TYPES:
        if isinstance(value, plain):
            return plain(value)
    if isinstance(value, Mapping):
        return {str(name): _pack(item) for name, item in value.items()}
    if isinstance(value, Sequence):
        return [_pack(item) for item in value]
    if value is not None:
        raise BadInputError(f"an option is a number, a string, or a list of those, unlike {value!r}")
    return None


def _unpack(value: Any) -> object:
    match value:
        case list():
            return [_unpack(item) for item in value]
        case dict():
            return {name: _unpack(item) for name, item in value.items()}
        case (code, _, shape, data) if code == _BFLOAT_CODE:
            # NumPy has no bfloat16, but that is the upper half of a float32.
            return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(shape)
        case (code, bits, shape, data):
            kind = next(kind for kind in _TYPE_CODES if _TYPE_CODES[kind] == code)
            return np.frombuffer(data, f"{kind}{bits // 8}").reshape(shape).copy()
    return value


def call(function: str, *arguments: Fields | str, on_event: Callable[[Fields], None] = lambda _: None) -> Fields:
    """Calls a function of TdmCheckApi. However this ends, by Ctrl-C too, the workers have ended before it."""
    request = pickle.dumps((function, _pack(arguments)))
    script = Path(__file__).with_name("_library_process.py")
    command = [sys.executable, "-I", "-S", str(script), str(prefix())]
    their_requests, our_requests = os.pipe()
    our_replies, their_replies = os.pipe()
    with open(our_requests, "wb", buffering=0) as requests, open(our_replies, "rb") as replies:
        theirs = (their_requests, their_replies)
        try:
            process = subprocess.Popen([*command, *map(str, theirs)], pass_fds=theirs)
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        try:
            unsent = memoryview(request)
            while unsent:
                unsent = unsent[requests.write(unsent) :]
            kind, content = pickle.load(replies)
            while kind == "event":
                on_event(content)
                kind, content = pickle.load(replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            kind = content = None
        finally:
            # This cancels a call that is still under way.
            requests.close()
            replies.close()
            status = process.wait()
    if kind is None:
        how = f"signal {-status}" if status < 0 else f"status {status}"
        raise RunError(f"the checker's process ended with {how}; a plugin may have crashed it as it was loaded")
    if kind == "error":
        raise error_for(*content)
    return {name: _unpack(value) for name, value in content.items()}
