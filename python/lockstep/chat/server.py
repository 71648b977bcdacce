"""`lockstep serve`: the routes, their limits, and the life of the process."""

import asyncio
import contextlib
import secrets
import signal
import time
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aiohttp import web

from .. import __version__
from . import access
from .completion import Completion
from .completion_request import CompletionRequest
from .dialects import ANTHROPIC, OPENAI, Body, Dialect
from .errors import ChatError, log
from .model import NOISE, Model
from .reply import Reply
from .settings import Serve, Setup
from .turn import Turn, parse_body
from .worker import Worker

MODEL_NAME = "deepseek-v4.1-flash"
# A client that stops sending or reading would otherwise keep its place for ever.
STALL_SECONDS = 120
YES, NO = {"supported": True}, {"supported": False}
# In Anthropic's terms.
CAPABILITIES = {
    **dict.fromkeys(("async_tools", "batch", "citations", "code_execution"), NO),
    **dict.fromkeys(("context_management", "image_input", "pdf_input", "structured_outputs"), NO),
    "server_tools": {**NO, "code_execution": NO, "web_search": NO},
    "effort": {**YES, **dict.fromkeys(("low", "medium", "high", "xhigh", "max"), YES)},
    "thinking": {
        **YES,
        "types": dict.fromkeys(("adaptive", "between_tools", "disabled", "enabled"), YES),
    },
}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Parsed = TypeVar("Parsed")


async def serve(setup: Setup, settings: Serve) -> None:
    with access.listen(settings) as listener:
        # A checkpoint's own tokenizer may be a synthetic one, which is enough for token ids.
        model = Model(setup, chats=setup.preset or bool(setup.tokenizer))
        stop = asyncio.Event()
        async with Worker(setup.engine, model.folder, settings.parallel) as worker:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            model.check_fit(worker.facts)
            server = Server(setup, settings, model, worker)
            runner = web.AppRunner(
                server.application(), handler_cancellation=True, shutdown_timeout=1
            )
            await runner.setup()
            site = web.SockSite(runner, listener)
            await site.start()
            if server.synthetic:
                log(f"[serve] {NOISE}")
            if model.why_no_chat:
                log(f"[serve] {model.why_no_chat}; only /v1/completions works with it")
            print(f"listening on {site.name}", flush=True)
            await stop.wait()
            await worker.close()  # So that those who wait for it are told.
            await runner.cleanup()


class Server:
    def __init__(self, setup: Setup, settings: Serve, model: Model, worker: Worker) -> None:
        self.synthetic = model.is_synthetic(worker.facts)
        self._thinking = setup.thinking
        self._settings = settings
        self._model = model
        self._worker = worker
        self._context: int = worker.facts["max_context"]
        if (settings.max_context or 0) > self._context:
            raise ChatError(f"--max-context: the model has at most {self._context:,} tokens")
        self._context = settings.max_context or self._context
        # Counting tokens does not wait for the engine, so it has a queue of its own.
        self._places_taken = {"chat": 0, "count": 0}
        # A thread for each place, so that no request waits until another has been read.
        self._preparer = ThreadPoolExecutor(2 * (settings.parallel + settings.queue))

    def application(self) -> web.Application:
        app = web.Application(
            middlewares=[self._guard], client_max_size=self._settings.max_request_bytes
        )
        app.add_routes(
            [
                web.post("/v1/messages", self._chat),
                web.post("/v1/messages/count_tokens", self._count),
                web.post("/v1/chat/completions", self._chat),
                web.post("/v1/completions", self._complete),
                web.get("/v1/models", self._models),
                web.get("/v1/models/{name}", self._models),
                web.get("/health", self._health),
                web.get("/version", self._version),
            ]
        )
        app.on_response_prepare.append(self._label)
        return app

    async def _label(self, _: web.Request, response: web.StreamResponse) -> None:
        if self.synthetic:
            response.headers["Lockstep-Notice"] = NOISE

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            access.admit(self._settings, request.headers)
            return await handler(request)
        except Exception as failure:
            error, dialect = self._explain(request, failure), _dialect_of(request)
            busy = {"Retry-After": "1"} if error.status == dialect.busy_status else {}
            return web.json_response(dialect.error(error), status=error.status, headers=busy)

    def _explain(self, request: web.Request, failure: Exception) -> ChatError:
        if isinstance(failure, ChatError):
            error = failure
        elif isinstance(failure, web.HTTPRequestEntityTooLarge):
            error = self._too_large()
        elif isinstance(failure, web.HTTPException):
            error = ChatError(f"there is no {request.method} {request.raw_path}", failure.status)
        elif isinstance(failure, web.RequestPayloadError):
            error = ChatError("the request's body cannot be decoded")
        elif isinstance(failure, ConnectionError):
            error = ChatError("the client has gone", 408)
        else:
            traceback.print_exc()
            error = ChatError(f"{type(failure).__name__}: {failure}", 500)
        log(f"[serve] REFUSED status={error.status} {str(error)!r}")
        return error

    def _too_large(self) -> ChatError:
        limit = self._settings.max_request_bytes
        return ChatError(f"the request is larger than the limit of {limit:,} bytes", 413)

    @contextlib.contextmanager
    def _place(self, request: web.Request, queue: str) -> Iterator[None]:
        """It is taken before the body is read, so that the queue also bounds the memory."""
        if (request.content_length or 0) > self._settings.max_request_bytes:
            raise self._too_large()
        if self._places_taken[queue] >= self._settings.parallel + self._settings.queue:
            raise ChatError("the queue is full; try again", _dialect_of(request).busy_status)
        self._places_taken[queue] += 1
        try:
            yield
        finally:
            self._places_taken[queue] -= 1

    async def _read(self, request: web.Request, parse: Callable[[Body], Parsed]) -> Parsed:
        with _unless_stalled(request):
            content = await request.read()
        return await asyncio.get_running_loop().run_in_executor(
            self._preparer, lambda: parse(parse_body(content))
        )

    async def _read_turn(self, request: web.Request) -> Turn:
        dialect = _dialect_of(request)
        return await self._read(
            request, lambda body: Turn(dialect, body, self._model, self._thinking)
        )

    async def _count(self, request: web.Request) -> web.Response:
        with self._place(request, "count"):
            return web.json_response({"input_tokens": len((await self._read_turn(request)).prompt)})

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        with self._place(request, "chat"):
            turn = await self._read_turn(request)
            self._settle(turn)
            room = self._context - len(turn.prompt)
            turn.wishes.context_limits = turn.options["max_tokens"] == room < turn.max_tokens
            reply = turn.reply(self._worker)
            with _logged(turn.id, turn, reply):
                if turn.stream:
                    return await self._stream(request, turn.chunks(reply))
                return web.json_response(text=await turn.whole_response(reply))

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        with self._place(request, "chat"):
            model, vocab = self._model, self._worker.facts["vocab"]
            asked, vocabulary = await self._read(
                request, lambda body: (CompletionRequest(body, model, vocab), model.vocabulary)
            )
            self._settle(asked)
            completion = Completion(asked, self._worker, vocabulary, MODEL_NAME)
            with _logged(completion.id, asked, completion):
                if asked.stream:
                    return await self._stream(request, completion.chunks())
                return web.json_response(await completion.whole())

    def _settle(self, asked: Turn | CompletionRequest) -> None:
        """Sets the reply's length, which is cut where the context ends, and its seed."""
        length = len(asked.prompt)
        room = self._context - length
        if room < 1:
            # Claude Code knows these words, and then compacts the conversation.
            message = f"prompt is too long: {length} tokens > {self._context - 1} maximum"
            raise ChatError(message, code="context_length_exceeded")
        asked.options["max_tokens"] = min(asked.max_tokens, room, self._settings.max_tokens or room)
        seed = self._settings.seed
        asked.options.setdefault("seed", secrets.randbits(63) if seed is None else seed)

    async def _stream(
        self, request: web.Request, chunks: AsyncGenerator[bytes, None]
    ) -> web.StreamResponse:
        dialect = _dialect_of(request)
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
        )
        await response.prepare(request)

        async def send(data: bytes) -> None:
            with _unless_stalled(request):
                await response.write(data)

        async def keep_alive() -> None:
            with contextlib.suppress(ConnectionError):
                while True:
                    await asyncio.sleep(self._settings.keep_alive_seconds)
                    await response.write(dialect.ping)

        pings = asyncio.create_task(keep_alive())
        try:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    await send(chunk)
            pings.cancel()
            await send(dialect.end())
        except ConnectionError:
            pass
        except Exception as failure:
            with contextlib.suppress(ConnectionError):
                await send(dialect.error_event(self._explain(request, failure)))
        finally:
            pings.cancel()
        return response

    async def _models(self, request: web.Request) -> web.Response:
        """With the fields of both APIs."""
        model = {
            "id": MODEL_NAME,
            "type": "model",
            "object": "model",
            "display_name": "DeepSeek V4.1 Flash" + (f". {NOISE}" if self.synthetic else ""),
            "owned_by": "lockstep",
            "max_model_len": self._context,
            "max_input_tokens": self._context - 1,
            "max_tokens": self._settings.max_tokens or self._context - 1,
            "lifecycle": "active",
            "capabilities": CAPABILITIES,
            **dict.fromkeys(("line", "deprecated_at", "retires_at", "shutdown_date")),
            "created": 0,
            "created_at": "1970-01-01T00:00:00Z",
        }
        if "name" in request.match_info:
            return web.json_response(model)
        page = {"has_more": False, "first_id": MODEL_NAME, "last_id": MODEL_NAME}
        return web.json_response({"object": "list", "data": [model], **page})

    async def _version(self, _: web.Request) -> web.Response:
        return web.json_response({"version": __version__})

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response(
            {
                "synthetic": self.synthetic,
                "max_context": self._context,
                "requests": sum(self._places_taken.values()),
            }
        )


@contextlib.contextmanager
def _unless_stalled(request: web.Request) -> Iterator[None]:
    """Drops the client after a while. `wait_for` would lose a hang-up before Python 3.12."""
    if request.transport is None:
        raise ConnectionResetError
    timer = asyncio.get_running_loop().call_later(STALL_SECONDS, request.transport.abort)
    try:
        yield
    finally:
        timer.cancel()


@contextlib.contextmanager
def _logged(
    name: str, asked: Turn | CompletionRequest, reply: Reply | Completion
) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        log(
            f"[serve] {'DONE' if reply.finished else 'DROPPED'} id={name} "
            f"prompt={len(asked.prompt):,} reused={reply.reused or 0:,} "
            f"generated={len(reply.tokens):,} seed={asked.options['seed']} "
            f"time={time.monotonic() - began:.3f}s"
        )


def _dialect_of(request: web.Request) -> Dialect:
    if request.path.startswith(("/v1/chat/", "/v1/completions")):
        return OPENAI
    anthropic = request.path.startswith("/v1/messages") or "anthropic-version" in request.headers
    return ANTHROPIC if anthropic else OPENAI
