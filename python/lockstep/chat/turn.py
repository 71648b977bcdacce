"""One request of a chat API: from its body to token ids."""

import json
import secrets
import time
from typing import Any

import deepseek_recipe as recipe

from .conversion import convert
from .dialects import Body, Dialect, Event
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
        self._request, conversation = convert(dialect, body, thinking)
        self._name: str = body["model"]
        self.stream = self._request.stream
        self.options = self._sampling(body)  # Fields of the protocol's `generate`.
        for message in conversation.messages:
            for image in message.image_sources:
                where = image.path.lstrip(".")
                raise ChatError(f"{where}: images are not supported, as this engine is text only")
        self.prompt = model.encoding.encode(conversation)

    def _sampling(self, body: Body) -> Body:
        # The vendor's service overrides some of these. A user of their own engine means them.
        usual = self._request.inference_options
        options = {"temperature": usual.temperature, "top_p": usual.top_p}
        options |= {name: body[name] for name in options if body.get(name) is not None}
        for name, bits in (("top_k", 31), ("seed", 63)):
            if (value := body.get(name)) is None:
                continue
            if type(value) is not int or not 0 <= value < 1 << bits:
                raise ChatError(f"{name}: must be a whole number of 0 or more, below 2^{bits}")
            options[name] = value
        return options

    @property
    def max_tokens(self) -> int:
        return int(self._request.resolve_max_tokens(0, (1 << 32) - 1))

    def reply(self, worker: Worker) -> Reply:
        generator = self._dialect.request.chunk_generator(self._request, self.id, self._name)
        parser = recipe.StreamProcessor(generator, self._request.parsing_options, self._tokenizer)
        return Reply(worker, self.prompt, self.options, parser)

    def whole_response(self, events: list[Event]) -> str:
        self._dialect.check_whole(events)
        response = self._dialect.response(self.id, self._name, int(time.time()), 0, 0)
        for event in events:
            response.accumulate(event)
        return str(response.to_json())
