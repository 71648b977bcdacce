"""Where the two APIs differ: the vendor's classes for each, its errors and its pings."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

import deepseek_recipe as recipe

from .errors import ChatError
from .wishes import Body as Body
from .wishes import Wishes, objects, take_anthropic, take_openai

Event = Any  # One of the vendor's, of this dialect.


class Dialect(ABC):
    request: Any
    response: Any
    id_prefix: str
    busy_status: int
    ping: bytes

    @abstractmethod
    def adapt(self, body: Body) -> Wishes:
        """Rewrites what clients send and the vendor's code does not know, or refuses it."""

    @abstractmethod
    def tool_schemas(self, body: Body) -> list[tuple[Body, str]]:
        """Each tool of a well-formed request, and the key of its schema."""

    @abstractmethod
    def calls_begun(self, event: Body) -> int: ...

    @abstractmethod
    def ends_reply(self, event: Body) -> bool: ...

    @abstractmethod
    def amend(self, message: Body, wishes: Wishes) -> list[Body]:
        """What is sent in place of an event or a whole response of the vendor's."""

    def answer_schema(self, body: Body) -> Any:
        """One that the vendor's code overlooks, or None."""
        return None

    def check_whole(self, events: list[Event]) -> None:  # noqa: B027
        """Refuses a reply that one response would misrepresent."""

    @abstractmethod
    def error(self, error: ChatError) -> Body: ...

    @abstractmethod
    def error_event(self, error: ChatError) -> bytes: ...

    def event(self, event: Event, wishes: Wishes) -> bytes:
        return b"".join(
            _server_sent(self.response.sse_event_name(event), compact_json(message))
            for message in self.amend(json.loads(event.to_json()), wishes)
        )

    def end(self) -> bytes:
        data = self.response.sse_done_data()
        return _server_sent(None, data) if data else b""


def compact_json(message: Body) -> str:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":"))


def _server_sent(name: str | None, data: str) -> bytes:
    return ((f"event: {name}\n" if name else "") + f"data: {data}\n\n").encode()


def _has_tool_blocks(message: object) -> bool:
    blocks = objects(message.get("content")) if isinstance(message, dict) else []
    return any(block.get("type") in ("tool_use", "tool_result") for block in blocks)


def _join_tool_turns(messages: list[Any]) -> list[Any]:
    """Anthropic takes messages of one role as one turn, so calls and results may be spread out."""
    joined: list[Any] = []
    for message in messages:
        both_of_tools = joined and _has_tool_blocks(joined[-1]) and _has_tool_blocks(message)
        if both_of_tools and joined[-1].get("role") == message.get("role"):
            joined[-1]["content"] += message["content"]
        else:
            joined.append(message)
    return joined


class _Anthropic(Dialect):
    request = recipe.MessagesRequest
    response = recipe.MessagesResponse
    id_prefix = "msg_"
    busy_status = 529
    ping = _server_sent("ping", '{"type":"ping"}')

    def adapt(self, body: Body) -> Wishes:
        for tool in objects(body.get("tools")):
            if tool.get("type") in ("custom", None):
                tool.pop("type", None)
        for message in objects(body.get("messages")):
            if isinstance(blocks := message.get("content"), list):
                # Only Anthropic's own models can read those.
                message["content"] = [
                    b
                    for b in blocks
                    if not (isinstance(b, dict) and b.get("type") == "redacted_thinking")
                ] or ""
        if isinstance(body.get("messages"), list):
            body["messages"] = _join_tool_turns(body["messages"])
        return take_anthropic(body)

    def calls_begun(self, event: Body) -> int:
        return int(event.get("content_block", {}).get("type") == "tool_use")

    def ends_reply(self, event: Body) -> bool:
        return event["type"] in ("message_delta", "message_stop")

    def amend(self, message: Body, wishes: Wishes) -> list[Body]:
        ending = message.get("delta", message)
        if wishes.context_limits and ending.get("stop_reason") == "max_tokens":
            ending["stop_reason"] = "model_context_window_exceeded"
        return [message]

    def tool_schemas(self, body: Body) -> list[tuple[Body, str]]:
        return [(tool, "input_schema") for tool in body.get("tools") or []]

    def answer_schema(self, body: Body) -> Any:
        wanted = (body.get("output_config") or {}).get("format") or body.get("output_format")
        return wanted.get("schema") if isinstance(wanted, dict) else None

    def check_whole(self, events: list[Event]) -> None:
        # Arguments that do not parse would come out as none, and an agent would run the tool so.
        inputs: dict[int, str] = defaultdict(str)
        stop_reason = None
        for event in (json.loads(event.to_json()) for event in events):
            delta = event.get("delta", {})
            stop_reason = delta.get("stop_reason", stop_reason)
            if "partial_json" in delta:
                inputs[event["index"]] += delta["partial_json"]
        if stop_reason != "tool_use":
            return
        try:
            for text in inputs.values():
                json.loads(text or "{}")
        except ValueError as error:
            message = f"the model wrote a tool call that is not valid JSON: {error}"
            raise ChatError(message, 500) from None

    def error(self, error: ChatError) -> Body:
        kind = {
            401: "authentication_error",
            403: "permission_error",
            404: "not_found_error",
            413: "request_too_large",
            500: "api_error",
            503: "api_error",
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

    def adapt(self, body: Body) -> Wishes:
        for message in objects(body.get("messages")):
            if message.get("role") == "developer":
                message["role"] = "system"
        return take_openai(body)

    def calls_begun(self, event: Body) -> int:
        return sum("id" in call for call in event["choices"][0]["delta"].get("tool_calls") or [])

    def ends_reply(self, event: Body) -> bool:
        return event["choices"][0]["finish_reason"] is not None

    def amend(self, message: Body, wishes: Wishes) -> list[Body]:
        choice = message["choices"][0]
        said = choice.get("delta") or choice.get("message") or {}
        if wishes.as_function_call and said.get("tool_calls"):
            said["function_call"] = said.pop("tool_calls")[0]["function"]
        if wishes.as_function_call and choice["finish_reason"] == "tool_calls":
            choice["finish_reason"] = "function_call"
        if wishes.usage_chunk and "delta" in choice and message["usage"]:
            return [message | {"usage": None}, message | {"choices": []}]
        return [message]

    def tool_schemas(self, body: Body) -> list[tuple[Body, str]]:
        return [(tool["function"], "parameters") for tool in body.get("tools") or []]

    def error(self, error: ChatError) -> Body:
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(error), "type": kind, "param": None, "code": error.code}}

    def error_event(self, error: ChatError) -> bytes:
        return _server_sent(None, json.dumps(self.error(error)))


ANTHROPIC = _Anthropic()
OPENAI = _OpenAi()
