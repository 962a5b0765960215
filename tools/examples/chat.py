"""A streaming chat through ctypes: each line of input is a turn.

    python3 chat.py placement.json

Requests and answers are OpenAI's JSON. If libtandem is not installed where the loader looks, name
its folder in LD_LIBRARY_PATH.
"""

import ctypes
import json
import sys
from collections.abc import Generator
from contextlib import closing
from ctypes import POINTER, byref, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

OPENAI_CHAT = 0
EVENT_DONE = 1


class Error(ctypes.Structure):
    _fields_ = [("status", c_int), ("message", c_char * 2044)]


class JsonRequest(ctypes.Structure):
    _fields_ = [
        ("size", c_size_t),
        ("protocol", c_int),
        ("body", c_char_p),
        ("length", c_size_t),
        ("user", c_void_p),
        ("on_event", c_void_p),
        ("streams", c_bool),
        ("keepalive", c_char * 2048),
    ]


class Event(ctypes.Structure):
    """The library allocates events, so the fields that are not needed can be left off the end."""

    _fields_ = [
        ("kind", c_int),
        ("request", c_uint64),
        ("user", c_void_p),
        ("text", c_char_p),
        ("length", c_size_t),
        ("finish", c_int),
        ("status", c_int),
    ]


tandem = ctypes.CDLL("libtandem.so.0")
tandem.tandem_next_event.restype = POINTER(Event)


class TandemError(Exception):
    pass


def call(function: Any, *arguments: object) -> None:
    """For the functions that return a status and take an error last."""
    error = Error()
    if function(*arguments, byref(error)) != 0:
        raise TandemError(error.message.decode(errors="replace"))


class Engine:
    def __init__(self, placement_file: str) -> None:
        config, self.handle = c_void_p(), c_void_p()
        call(tandem.tandem_config_from_file, placement_file.encode(), byref(config))
        try:
            call(tandem.tandem_engine_open, config, None, byref(self.handle))
        finally:
            tandem.tandem_config_free(config)

    def close(self) -> None:
        tandem.tandem_engine_close(self.handle)

    def chat(self, **fields: object) -> Generator[dict[str, Any], None, None]:
        """Yields the chunks of a streamed chat completion. Use one of these at a time."""
        body = json.dumps({"model": "any", "stream": True, **fields}).encode()
        request = JsonRequest(ctypes.sizeof(JsonRequest), OPENAI_CHAT, body, len(body))
        ours = c_uint64()
        call(tandem.tandem_submit_json, self.handle, byref(request), byref(ours))
        try:
            while (event := self.next_event(ours.value)).kind != EVENT_DONE:
                yield json.loads(event.text)
        finally:
            tandem.tandem_cancel(self.handle, ours)  # in case the caller stopped early
        if event.status != 0:
            raise TandemError(event.text.decode(errors="replace"))

    def next_event(self, request: int) -> Event:
        """A copy of the request's next event. Those left by abandoned requests are dropped."""
        while True:
            # Python handles Ctrl-C only between calls, hence the short waits.
            if pointer := tandem.tandem_next_event(self.handle, 100):
                event = Event(*(getattr(pointer.contents, field[0]) for field in Event._fields_))
                tandem.tandem_free(pointer)
                if event.request == request:
                    return event


def main(placement_file: str) -> None:
    messages = []
    with closing(Engine(placement_file)) as engine:
        for line in sys.stdin:
            messages.append({"role": "user", "content": line.rstrip("\n")})
            answer = ""
            with closing(engine.chat(messages=messages)) as chunks:
                for chunk in chunks:
                    piece = chunk["choices"][0]["delta"].get("content") or ""
                    print(piece, end="", flush=True)
                    answer += piece
            print()
            messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except TandemError as error:
        sys.exit(f"chat.py: {error}")
