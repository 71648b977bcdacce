"""An engine process, and the `generate` and `cancel` of docs/protocol.md."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
from collections.abc import AsyncGenerator
from typing import IO, Any

from .errors import ChatError, log

Message = dict[str, Any]
MAX_LINE_BYTES = 64 << 20


class Worker:
    """Works on `parallel` replies at once. If the process dies, the next request starts another."""

    def __init__(
        self, command: str, folder: str, parallel: int = 1, log_file: IO[bytes] | None = None
    ) -> None:
        self.facts: Message = {}  # The reply to `open`.
        self._command = command
        self._folder = folder
        self._log_file = log_file
        self._slots = asyncio.Semaphore(parallel)
        self._starting = asyncio.Lock()
        self._process: _Process | None = None
        self._closed = False

    async def __aenter__(self) -> "Worker":
        await self._running()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Fails all requests, present and future."""
        self._closed = True
        if self._process:
            await self._process.stop("the server is shutting down")

    async def generate(self, **fields: object) -> AsyncGenerator[Message, None]:
        """The events, and then the reply. Closing it early cancels the work."""
        await self._slots.acquire()
        try:
            # A client that leaves must not interrupt a start that others wait for.
            process = await asyncio.shield(self._running())
        except BaseException:
            self._slots.release()
            raise
        call = process.ask("generate", stream=True, **fields)
        call.answered.add_done_callback(lambda _: self._slots.release())
        try:
            while "event" in (message := await call.next()):
                yield message
            yield message
        finally:
            if not call.answered.done():
                process.cancel(call)

    async def _running(self) -> "_Process":
        async with self._starting:
            if self._closed:
                raise ChatError("the server is shutting down", 503)
            if self._process and self._process.alive:
                return self._process
            if self._process:
                log("[serve] starting the engine again")
            # In a session of its own, Ctrl-C does not reach it before those who wait are told.
            pipe = asyncio.subprocess.PIPE
            self._process = process = _Process(
                await asyncio.create_subprocess_shell(
                    self._command,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=self._log_file,
                    limit=MAX_LINE_BYTES,
                    start_new_session=True,
                )
            )
            try:
                self.facts = await process.ask("open", protocol=1, model=self._folder).next()
                _check_facts(self.facts)
            except BaseException:
                await process.stop("the engine could not be opened")
                raise
            return process


def _check_facts(facts: Message) -> None:
    if not (isinstance(can := facts.get("can"), list) and "generate" in can):
        raise ChatError("the engine does not offer 'generate'", 500)
    if not all(isinstance(facts.get(key), int) for key in ("vocab", "max_context")):
        raise ChatError("the engine does not tell its vocab and max_context", 500)


class _Call:
    def __init__(self, number: int) -> None:
        self.id = number
        self.abandoned = False  # Nobody reads its messages.
        self.messages: asyncio.Queue[Message] = asyncio.Queue()
        self.answered: asyncio.Future[None] = asyncio.Future()

    async def next(self) -> Message:
        message = await self.messages.get()
        error = message.get("error")
        if error is None:
            return message
        raise error if isinstance(error, ChatError) else ChatError(f"the engine: {error}", 500)


class _Process:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._ending: tuple[str, int] | None = None  # What its calls are told, and the status.
        self._reader = asyncio.create_task(self._read())

    @property
    def alive(self) -> bool:
        return self._ending is None

    def ask(self, op: str, **fields: object) -> _Call:
        assert self._process.stdin
        call = _Call(next(self._numbers))
        self._calls[call.id] = call
        if self.alive:
            line = json.dumps({"id": call.id, "op": op, **fields}, separators=(",", ":"))
            self._process.stdin.write(line.encode() + b"\n")
        self._fail_calls_if_ended()
        return call

    def cancel(self, call: _Call) -> None:
        call.abandoned = True
        self.ask("cancel", target=call.id).abandoned = True

    async def stop(self, cause: str) -> None:
        self._end(cause, 503)
        await asyncio.wait([self._reader], timeout=5)

    async def _read(self) -> None:
        assert self._process.stdout
        with contextlib.suppress(ValueError):  # A line without an end.
            async for line in self._process.stdout:
                if self.alive and not self._deliver(_parse(line)) and line.strip():
                    log(line.decode(errors="replace").rstrip())
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._process.wait(), 1)
        if self.alive:
            cause = f"the engine ended with status {self._process.returncode}"
            if all(call.abandoned for call in self._calls.values()):
                log(f"[serve] {cause}")
            self._end(cause + ", and without an answer", 500)

    def _deliver(self, message: Message) -> bool:
        number = message.get("id")
        if not isinstance(number, int) or number not in self._calls:
            return False
        self._calls[number].messages.put_nowait(message)
        if "event" not in message:
            self._calls.pop(number).answered.set_result(None)
        return True

    def _end(self, cause: str, status: int) -> None:
        assert self._process.stdin
        if not self.alive:
            return
        self._ending = cause, status
        self._process.stdin.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)  # The store is made to survive that.
        self._fail_calls_if_ended()

    def _fail_calls_if_ended(self) -> None:
        if self._ending:
            for number in list(self._calls):
                self._deliver({"id": number, "error": ChatError(*self._ending)})


def _parse(line: bytes) -> Message:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(line), dict):
            return message
    return {}
