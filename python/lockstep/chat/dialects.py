"""Where the two APIs differ: the vendor's classes for each, its errors and its pings."""

import json
from abc import ABC, abstractmethod
from typing import Any

import deepseek_recipe as recipe

from .errors import ChatError

Body = dict[str, Any]
Event = Any  # One of the vendor's, of this dialect.


class Dialect(ABC):
    request: Any
    response: Any
    id_prefix: str
    busy_status: int
    ping: bytes

    @abstractmethod
    def adapt(self, body: Body) -> None:
        """Rewrites what clients send and the vendor's code does not know, or refuses it."""

    @abstractmethod
    def error(self, error: ChatError) -> Body: ...

    @abstractmethod
    def error_event(self, error: ChatError) -> bytes: ...

    def event(self, event: Event) -> bytes:
        return _server_sent(self.response.sse_event_name(event), event.to_json())

    def end(self) -> bytes:
        data = self.response.sse_done_data()
        return _server_sent(None, data) if data else b""


def _server_sent(name: str | None, data: str) -> bytes:
    return ((f"event: {name}\n" if name else "") + f"data: {data}\n\n").encode()


class _Anthropic(Dialect):
    request = recipe.MessagesRequest
    response = recipe.MessagesResponse
    id_prefix = "msg_"
    busy_status = 529
    ping = _server_sent("ping", '{"type":"ping"}')

    def adapt(self, body: Body) -> None:
        pass

    def error(self, error: ChatError) -> Body:
        kind = {
            401: "authentication_error",
            403: "permission_error",
            404: "not_found_error",
            413: "request_too_large",
            500: "api_error",
            529: "overloaded_error",
        }.get(error.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": str(error)}}

    def error_event(self, error: ChatError) -> bytes:
        return _server_sent("error", json.dumps(self.error(error)))


class _OpenAi(Dialect):
    request = recipe.ChatCompletionRequest
    response = recipe.ChatCompletionResponse
    id_prefix = "chatcmpl-"
    busy_status = 503
    ping = b": ping\n\n"

    def adapt(self, body: Body) -> None:
        for field in ("logprobs", "logit_bias", "frequency_penalty", "presence_penalty"):
            if body.get(field):
                raise ChatError(f"{field} is not supported", code="unsupported_parameter")
        if body.get("max_completion_tokens") is not None:
            body["max_tokens"] = body["max_completion_tokens"]
        messages = body.get("messages")
        for message in messages if isinstance(messages, list) else []:
            if isinstance(message, dict) and message.get("role") == "developer":
                message["role"] = "system"

    def error(self, error: ChatError) -> Body:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(error), "type": kind, "param": None, "code": error.code}}

    def error_event(self, error: ChatError) -> bytes:
        return _server_sent(None, json.dumps(self.error(error)))


ANTHROPIC = _Anthropic()
OPENAI = _OpenAi()
