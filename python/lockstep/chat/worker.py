"""An engine process, and the `generate` and `cancel` of docs/protocol.md."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import AsyncGenerator
from typing import Any

from .errors import ChatError, log

Message = dict[str, Any]
MAX_LINE_BYTES = 64 << 20


class Worker:
    """Works on `parallel` replies at once. If the process dies, the next request starts another."""

    def __init__(self, command: str, folder: str, parallel: int = 1) -> None:
        self.facts: Message = {}  # The reply to `open`.
        self._command = command
        self._folder = folder
        self._slots = asyncio.Semaphore(parallel)
        self._starting = asyncio.Lock()
        self._process: _Process | None = None

    async def __aenter__(self) -> "Worker":
        await self._running()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._starting:
            if self._process:
                await self._process.stop()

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
                process.ask("cancel", target=call.id)

    async def _running(self) -> "_Process":
        async with self._starting:
            if self._process and self._process.alive:
                return self._process
            if self._process:
                log("[serve] starting the engine again")
            pipe = asyncio.subprocess.PIPE
            process = _Process(
                await asyncio.create_subprocess_shell(
                    self._command, stdin=pipe, stdout=pipe, limit=MAX_LINE_BYTES
                )
            )
            try:
                self.facts = await process.ask("open", protocol=1, model=self._folder).next()
                can, context = self.facts.get("can"), self.facts.get("max_context")
                if not (isinstance(can, list) and "generate" in can and isinstance(context, int)):
                    raise ChatError("the engine does not offer 'generate' and a max_context", 500)
            except BaseException:
                await process.stop()
                raise
            self._process = process
            return process


class _Call:
    def __init__(self, number: int) -> None:
        self.id = number
        self.messages: asyncio.Queue[Message] = asyncio.Queue()
        self.answered: asyncio.Future[None] = asyncio.Future()

    async def next(self) -> Message:
        message = await self.messages.get()
        if message.get("error") is not None:
            raise ChatError(f"the engine: {message['error']}", 500)
        return message


class _Process:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.alive = True
        self._process = process
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._reader = asyncio.create_task(self._read())

    def ask(self, op: str, **fields: object) -> _Call:
        assert self._process.stdin
        call = _Call(next(self._numbers))
        self._calls[call.id] = call
        if self.alive:
            line = json.dumps({"id": call.id, "op": op, **fields}, separators=(",", ":"))
            self._process.stdin.write(line.encode() + b"\n")
        else:
            self._fail_calls()
        return call

    async def stop(self) -> None:
        self._reader.cancel()
        await asyncio.wait([self._reader])
        self._end()
        with contextlib.suppress(asyncio.TimeoutError):  # A child of it may hold the pipes.
            await asyncio.wait_for(self._process.wait(), 5)

    async def _read(self) -> None:
        assert self._process.stdout
        with contextlib.suppress(ValueError):  # A line without an end.
            async for line in self._process.stdout:
                if not self._deliver(_parse(line)) and line.strip():
                    log(line.decode(errors="replace").rstrip())
        log("[serve] the engine has ended")
        self._end()

    def _deliver(self, message: Message) -> bool:
        number = message.get("id")
        if not isinstance(number, int) or number not in self._calls:
            return False
        self._calls[number].messages.put_nowait(message)
        if "event" not in message:
            self._calls.pop(number).answered.set_result(None)
        return True

    def _end(self) -> None:
        assert self._process.stdin
        self.alive = False
        self._process.stdin.close()
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()  # The store is made to survive that.
        self._fail_calls()

    def _fail_calls(self) -> None:
        for number in list(self._calls):
            self._deliver({"id": number, "error": "it ended without an answer; see its log"})


def _parse(line: bytes) -> Message:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(line), dict):
            return message
    return {}
