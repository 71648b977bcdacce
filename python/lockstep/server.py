"""The engine protocol's lines, on standard input and output."""

import gc
import io
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from .engine import Engine
from .session import RefusedError, Reply, Request, Session, field

PROTOCOL = 1


def serve(make_engine: Callable[[Path], Engine], *, open_seconds: float | None = None) -> None:
    """Answer requests until the input ends. `make_engine` is usually a subclass of `Engine`.

    From this call on, for the whole process and its children, standard output goes to standard
    error and standard input is empty. `open_seconds` is how long `make_engine` may take, if that is
    longer than the harness would wait.
    """
    requests, replies = _claim_streams()

    def send(message: Reply) -> None:  # A buffered file keeps each thread's write whole.
        replies.write(json.dumps(message).encode() + b"\n")
        replies.flush()

    def open_engine(folder: Path) -> Engine:
        if open_seconds is not None:
            send({"event": "opening", "seconds": open_seconds})
        return make_engine(folder)

    server = _Server(open_engine, send)
    with requests, replies:
        # An import may have printed half a line already, which would swallow the first reply.
        replies.write(b"\n")
        replies.flush()
        for line in requests:
            if line.strip():
                server.take(line)
        server.wait_for_generations()


def _claim_streams() -> tuple[BinaryIO, BinaryIO]:
    """Move the protocol to descriptors of its own, where not even C code finds it."""
    requests, replies = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as empty:
        os.dup2(empty.fileno(), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # The log keeps what precedes a crash.
    return open(requests, "rb"), open(replies, "wb")


def _reply(request_id: object, answer: Callable[[], Reply]) -> Reply:
    reply: Reply = {"id": request_id}
    try:
        reply |= answer()
    except RefusedError as refusal:
        reply["error"] = str(refusal)
    except Exception as error:
        traceback.print_exc()
        reply["error"] = " ".join(f"{type(error).__name__}: {error}".split())
    return reply


class _Server:
    def __init__(
        self, make_engine: Callable[[Path], Engine], send: Callable[[Reply], None]
    ) -> None:
        self._make_engine = make_engine
        self._send = send
        self._session: Session | None = None
        self._generations: list[threading.Thread] = []

    def take(self, line: bytes) -> None:
        """Generations run side by side. Any other request waits for them."""
        try:
            request = _parse(line)
        except RefusedError as refusal:
            self._send({"id": None, "error": str(refusal)})
            return
        if request.get("op") == "generate" and self._session is not None:
            self._start(self._session, request)
            return
        self.wait_for_generations()
        self._send(_reply(request.get("id"), lambda: self._answer(request)))

    def wait_for_generations(self) -> None:
        while self._generations:
            self._generations.pop().join()

    def _start(self, session: Session, request: Request) -> None:
        def generate() -> None:
            try:
                self._send(_reply(request.get("id"), lambda: session.generate(request)))
            except SystemExit as end:  # In a thread, it would end only that.
                os._exit(end.code if isinstance(end.code, int) else 1)

        self._generations = [thread for thread in self._generations if thread.is_alive()]
        self._generations.append(threading.Thread(target=generate))
        self._generations[-1].start()

    def _answer(self, request: Request) -> Reply:
        if field(request, "op") == "open":
            return self._open(request)
        if self._session is None:
            raise RefusedError("no model is open")
        return self._session.answer(request)

    def _close(self) -> None:
        """Two models may not fit, so the old one goes first."""
        session, self._session = self._session, None
        if session is not None:
            session.engine.close()
            del session
            gc.collect()

    def _open(self, request: Request) -> Reply:
        if self._session is not None and "reopen" not in self._session.can:
            raise RefusedError("a model is open already, and this engine does not offer 'reopen'")
        if field(request, "protocol") != PROTOCOL:
            raise RefusedError(f"this adapter speaks protocol {PROTOCOL} only")
        folder = Path(field(request, "model"))
        self._close()
        self._session = session = Session(self._make_engine(folder), folder, request)
        granted = {"slots": session.slots, "max_reject": session.max_reject}
        return (granted if {"slots", "rollback"} & set(session.can) else {}) | {
            "protocol": PROTOCOL,
            "name": session.name,
            "vocab": session.vocab,
            "max_context": session.max_context,
            "can": session.can,
        }


def _parse(line: bytes) -> Request:
    try:
        request = json.loads(line)
    except ValueError as error:
        raise RefusedError(f"the request is not JSON: {error}") from None
    if not isinstance(request, dict):
        raise RefusedError("the request is not a JSON object")
    return request
