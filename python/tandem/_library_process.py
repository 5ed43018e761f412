"""The program that makes one call to libtandem_check.so. _library.py starts it, and says why it is a process.

Usage: python _library_process.py PREFIX REQUESTS_FD REPLIES_FD

It reads one pickled (function, arguments), and writes any number of ("event", fields), and then ("result", fields) or
("error", (code, message)). A tensor is the tuple (DLPack type code, bits, shape, bytes). The call is cancelled once
the pipe of requests closes. Only the standard library is imported, so that this starts in milliseconds.
"""

import ctypes as c
import math
import os
import pickle
import select
import signal
import sys
from typing import Any

ABI_VERSION = 1
NONE, BOOL, INT, FLOAT, STRING, LIST, DICT, TENSOR = range(8)
DLPACK_CPU = 1


class Payload(c.Union):
    _fields_ = [("integer", c.c_int64), ("real", c.c_double), ("pointer", c.c_void_p)]


class Attr(c.Structure):
    _fields_ = [("kind", c.c_int32), ("count", c.c_int64), ("payload", Payload), ("owner", c.c_void_p)]


class NamedAttr(c.Structure):
    _fields_ = [("name", c.c_char_p), ("value", Attr)]


class DLTensor(c.Structure):
    _fields_ = [
        ("data", c.c_char_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.c_void_p),
        ("byte_offset", c.c_uint64),
    ]


OnEvent = c.CFUNCTYPE(None, c.c_void_p, Attr)
IsCancelled = c.CFUNCTYPE(c.c_int32, c.c_void_p)


class Callbacks(c.Structure):
    _fields_ = [("size", c.c_size_t), ("data", c.c_void_p), ("on_event", OnEvent), ("is_cancelled", IsCancelled)]


class CheckApi(c.Structure):
    """TdmCheckApi, of tandem/c/check.h."""

    _fields_ = [
        ("size", c.c_size_t),
        ("check", c.CFUNCTYPE(c.c_void_p, Attr, c.c_void_p, c.c_void_p)),
        ("fuzz", c.CFUNCTYPE(c.c_void_p, Attr, c.c_void_p, c.c_void_p)),
        ("run", c.CFUNCTYPE(c.c_void_p, Attr, c.c_void_p, c.c_void_p)),
        ("replay", c.CFUNCTYPE(c.c_void_p, c.c_char_p, Attr, c.c_void_p, c.c_void_p)),
        ("describe", c.CFUNCTYPE(c.c_void_p, Attr, Attr, c.c_void_p)),
    ]


class CoreApi(c.Structure):
    """The start of TdmApi, of tandem/c/api.h."""

    _fields_ = [
        ("size", c.c_size_t),
        ("error_create", c.c_void_p),
        ("error_code", c.CFUNCTYPE(c.c_int32, c.c_void_p)),
        ("error_message", c.CFUNCTYPE(c.c_char_p, c.c_void_p)),
        ("error_destroy_to_plugin_load", c.c_void_p * 8),
        ("plugin_load_standard", c.CFUNCTYPE(c.c_void_p)),
    ]


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def bytes_at(address: int | None, count: int) -> bytes:
    return bytes((c.c_char * count).from_address(address or 0)) if count else b""


def to_attr(value: Any, kept: list[object]) -> Attr:
    """The result points into memory that `kept` holds."""

    def pointing(kind: int, count: int, memory: "c.Array[Any] | c.Structure") -> Attr:
        kept.append(memory)
        return Attr(kind, count, Payload(pointer=c.addressof(memory)))

    match value:
        case None:
            return Attr(NONE)
        case bool() | int():
            return Attr(BOOL if isinstance(value, bool) else INT, 0, Payload(integer=value))
        case float():
            return Attr(FLOAT, 0, Payload(real=value))
        case str() | bytes():
            data = encode(value) if isinstance(value, str) else value
            return pointing(STRING, len(data), c.create_string_buffer(data))
        case list():
            return pointing(LIST, len(value), (Attr * len(value))(*(to_attr(item, kept) for item in value)))
        case dict():
            entries = [NamedAttr(encode(name), to_attr(item, kept)) for name, item in value.items()]
            return pointing(DICT, len(entries), (NamedAttr * len(entries))(*entries))
        case (code, bits, shape, data):
            dims = (c.c_int64 * len(shape))(*shape)
            return pointing(TENSOR, 0, DLTensor(data, DLPACK_CPU, 0, len(shape), code, bits, 1, dims))
    raise TypeError(value)


def from_attr(attr: Attr) -> object:
    address = attr.payload.pointer or 0
    if attr.kind in (BOOL, INT):
        return bool(attr.payload.integer) if attr.kind == BOOL else attr.payload.integer
    if attr.kind == FLOAT:
        return attr.payload.real
    if attr.kind == STRING:
        return decode(bytes_at(address, attr.count))
    if attr.kind == LIST:
        return [from_attr(item) for item in (Attr * attr.count).from_address(address)]
    if attr.kind == DICT:
        return {decode(entry.name): from_attr(entry.value) for entry in (NamedAttr * attr.count).from_address(address)}
    if attr.kind == TENSOR:
        tensor = DLTensor.from_address(address)
        shape = tensor.shape[: tensor.ndim]
        data = c.c_void_p.from_address(address).value
        return tensor.code, tensor.bits, shape, bytes_at(data, math.prod(shape) * tensor.bits // 8)
    return None


def table_address(path: str, symbol: str) -> int:
    getter = c.CDLL(path)[symbol]
    getter.restype = c.c_void_p
    return int(getter(ABI_VERSION))


def main(prefix: str, requests_fd: int, replies_fd: int) -> None:
    # A terminal signals the whole process group. The caller decides what follows, and this has to clean up after it.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    # The checker must be able to wait for its workers, even if the caller ignores its own children.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for descriptor in (requests_fd, replies_fd):
        os.set_inheritable(descriptor, False)
    requests = open(requests_fd, "rb")
    replies = open(replies_fd, "wb")

    def reply(kind: str, content: object) -> None:
        pickle.dump((kind, content), replies)
        replies.flush()

    def on_event(_: object, event: Attr) -> None:
        try:
            reply("event", from_attr(event))
        except BrokenPipeError:
            pass  # The caller has gone, and so the call is about to be cancelled.

    closing = select.poll()
    closing.register(requests_fd, select.POLLIN)
    callbacks = Callbacks(c.sizeof(Callbacks), None, OnEvent(on_event), IsCancelled(lambda _: len(closing.poll(0))))

    core = CoreApi.from_address(table_address(f"{prefix}/lib/libtandem.so", "TandemGetApi"))
    checker = CheckApi.from_address(table_address(f"{prefix}/lib/libtandem_check.so", "TandemGetCheckApi"))
    function, values = pickle.load(requests)
    kept: list[object] = []
    arguments: list[object] = [encode(value) if isinstance(value, str) else to_attr(value, kept) for value in values]
    if function != "describe":
        arguments.append(c.byref(callbacks))
    result = Attr()
    error = None if function == "describe" else core.plugin_load_standard()
    error = error or getattr(checker, function)(*arguments, c.byref(result))
    if error:
        reply("error", (core.error_code(error), decode(core.error_message(error))))
    else:
        reply("result", from_attr(result))


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    except (BrokenPipeError, EOFError, pickle.UnpicklingError):
        os._exit(0)  # The caller has cancelled, and wants no answer.
