"""One request of a chat API: from its body to token ids."""

import json
import secrets
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import deepseek_recipe as recipe

from .conversion import convert
from .dialects import Body, Dialect, Event, compact_json
from .errors import ChatError
from .model import Model
from .reply import Reply
from .worker import Worker

MAX_DEPTH = 64


def parse_body(content: bytes) -> Body:
    too_deep = ChatError(f"the request is nested deeper than the limit of {MAX_DEPTH} levels")
    try:
        body = json.loads(content)
    except ValueError as error:
        raise ChatError(f"the request is not valid JSON: {error}") from None
    except RecursionError:
        raise too_deep from None
    if not isinstance(body, dict):
        raise ChatError("the request must be a JSON object")
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        inside = (x for box in level for x in (box.values() if isinstance(box, dict) else box))
        level = [x for x in inside if isinstance(x, dict | list)]
    if level:
        raise too_deep
    return body


class Turn:
    """Making one takes seconds for a long prompt, and lets other threads run."""

    def __init__(self, dialect: Dialect, body: Body, model: Model, thinking: bool) -> None:
        self.id = dialect.id_prefix + secrets.token_hex(12)
        self._dialect = dialect
        self._tokenizer = model.tokenizer
        self.wishes = dialect.adapt(body)
        self._request, conversation, self._parsing = convert(dialect, body, self.wishes, thinking)
        self._name: str = body["model"]
        self.stream = self._request.stream
        self.options = self._sampling(body)  # Fields of the protocol's `generate`.
        for message in conversation.messages:
            for image in message.image_sources:
                where = image.path.lstrip(".")
                raise ChatError(f"{where}: images are not supported, as this engine is text only")
        self.prompt = model.encode(conversation)

    def _sampling(self, body: Body) -> Body:
        # The vendor's service overrides some of these. A user of their own engine means them.
        usual = self._request.inference_options
        options: Body = {"temperature": usual.temperature, "top_p": usual.top_p}
        options |= {name: body[name] for name in options if body.get(name) is not None}
        if (top_k := body.get("top_k")) is not None:
            if type(top_k) is not int or not 0 <= top_k < 1 << 31:
                raise ChatError("top_k: must be a whole number of 0 or more, below 2^31")
            options["top_k"] = top_k
        if self.wishes.seed is not None:
            options["seed"] = self.wishes.seed
        return options | ({"stop_tokens": []} if self.wishes.ignore_eos else {})

    @property
    def max_tokens(self) -> int:
        return (
            0 if self.wishes.no_tokens else int(self._request.resolve_max_tokens(0, (1 << 32) - 1))
        )

    def reply(self, worker: Worker) -> Reply:
        generator = self._dialect.request.chunk_generator(self._request, self.id, self._name)
        parser = recipe.StreamProcessor(generator, self._parsing, self._tokenizer)
        return Reply(worker, self.prompt, self.options, parser)

    async def chunks(self, reply: Reply) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._events(reply)) as events:
            async for event in events:
                yield self._dialect.event(event, self.wishes)

    async def whole_response(self, reply: Reply) -> str:
        async with aclosing(self._events(reply)) as stream:
            events = [event async for event in stream]
        self._dialect.check_whole(events)
        response = self._dialect.response(self.id, self._name, int(time.time()), 0, 0)
        for event in events:
            response.accumulate(event)
        return compact_json(self._dialect.amend(json.loads(response.to_json()), self.wishes)[0])

    async def _events(self, reply: Reply) -> AsyncGenerator[Event, None]:
        """Without the later tool calls, if only one is wanted."""
        calls = 0
        async with aclosing(reply.events()) as events:
            async for event in events:
                if self.wishes.one_call:
                    fields = json.loads(event.to_json())
                    calls += self._dialect.calls_begun(fields)
                    if calls > 1 and not self._dialect.ends_reply(fields):
                        continue
                yield event
