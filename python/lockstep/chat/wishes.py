"""Fields of the two APIs that the vendor's code lacks. Each is taken out of the request's body."""

from dataclasses import dataclass
from typing import Any

from .errors import ChatError

Body = dict[str, Any]
# Fields that are refused, unless they have this value or an empty one.
UNSUPPORTED: Body = {
    "audio": None,
    "container": None,
    "frequency_penalty": 0,
    "logit_bias": None,
    "logprobs": False,
    "mcp_servers": None,
    "min_p": 0,
    "min_tokens": 0,
    "modalities": ["text"],
    "moderation": None,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "stop_token_ids": None,
}


@dataclass
class Wishes:
    seed: int | None = None
    ignore_eos: bool = False
    no_tokens: bool = False  # The request only fills the prefix cache.
    continues: bool = False  # The last message is the assistant's, and the reply goes on with it.
    must_call: bool = False
    one_call: bool = False
    as_function_call: bool = False  # OpenAI's older form of a tool call.
    usage_chunk: bool = False
    context_limits: bool = False  # The context leaves less room than max_tokens.


def objects(items: object) -> list[Body]:
    """Whatever else is there is left for the vendor's code to refuse."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _flag(parent: object, name: str, usual: bool = False) -> bool:
    value = parent.pop(name, None) if isinstance(parent, dict) else None
    if value is not None and not isinstance(value, bool):
        raise ChatError(f"{name}: must be true or false")
    return usual if value is None else value


def _take_common(body: Body) -> Wishes:
    for name, neutral in UNSUPPORTED.items():
        if (value := body.pop(name, None)) and value != neutral:
            raise ChatError(f"{name} is not supported", code="unsupported_parameter")
    wishes = Wishes(ignore_eos=_flag(body, "ignore_eos"))
    if (seed := body.pop("seed", None)) is not None:
        if type(seed) is not int or not -(1 << 63) <= seed < 1 << 64:
            raise ChatError("seed: must be a whole number of 64 bits")
        wishes.seed = seed % (1 << 63)
    if type(body.get("max_tokens")) is int and body["max_tokens"] == 0:
        wishes.no_tokens, body["max_tokens"] = True, 1
    # That is thinking turned off, but for notes between tool calls, which this model never writes.
    thinking = body.get("thinking")
    if isinstance(thinking, dict) and thinking.get("type") == "between_tools":
        thinking["type"] = "disabled"
    last = (objects(body.get("messages")) or [{}])[-1]
    wanted = _flag(last, "prefix", _flag(body, "continue_final_message", True))
    wishes.continues = wanted and last.get("role") == "assistant"
    return wishes


def take_anthropic(body: Body) -> Wishes:
    wishes = _take_common(body)
    choice = body.get("tool_choice")
    wishes.one_call = _flag(choice, "disable_parallel_tool_use")
    wishes.must_call = isinstance(choice, dict) and choice.get("type") == "any"
    return wishes


def take_openai(body: Body) -> Wishes:
    if body.get("max_completion_tokens") is not None:
        body["max_tokens"] = body["max_completion_tokens"]
    if body.get("web_search_options") is not None:
        raise ChatError("web_search_options is not supported", code="unsupported_parameter")
    wishes = _take_common(body)
    wishes.as_function_call = _functions_to_tools(body)
    wishes.one_call = not _flag(body, "parallel_tool_calls", True) or wishes.as_function_call
    options = body.get("stream_options")
    wishes.usage_chunk = isinstance(options, dict) and options.get("include_usage") is True
    choice = body.get("tool_choice")
    for name, items in (("tools", body.get("tools")), ("tool_choice", [choice])):
        if any(item.get("type") == "custom" for item in objects(items)):
            raise ChatError(f"{name}: custom tools are not supported", code="unsupported_parameter")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        _keep_allowed_tools(body, choice.get("allowed_tools"))
    return wishes


def _name_of(tool: Body) -> object:
    described = tool.get("function")
    return described.get("name") if isinstance(described, dict) else None


def _keep_allowed_tools(body: Body, allowed: object) -> None:
    if not isinstance(allowed, dict) or allowed.get("mode") not in ("auto", "required"):
        raise ChatError("tool_choice: allowed_tools must have the mode auto or required")
    names = [_name_of(tool) for tool in objects(allowed.get("tools"))]
    tools = objects(body.get("tools"))
    if not all(name in map(_name_of, tools) for name in names):
        raise ChatError("tool_choice: allowed_tools names a function that is not among the tools")
    body["tools"] = [tool for tool in tools if _name_of(tool) in names]
    body["tool_choice"] = allowed["mode"]


def _functions_to_tools(body: Body) -> bool:
    """True if the request offers its tools in the older form."""
    call_id = ""
    for number, message in enumerate(objects(body.get("messages"))):
        if call := message.pop("function_call", None):
            call_id = f"call_{number}"
            message["tool_calls"] = [{"id": call_id, "type": "function", "function": call}]
        elif message.get("role") == "function":
            message.update(role="tool", tool_call_id=call_id, content=message.get("content") or "")
    if (choice := body.pop("function_call", None)) is not None:
        named = isinstance(choice, dict)
        body["tool_choice"] = {"type": "function", "function": choice} if named else choice
    if not (functions := body.pop("functions", None)):
        return False
    if body.get("tools") or not isinstance(functions, list):
        raise ChatError("functions: must be a list, and cannot be used together with tools")
    body["tools"] = [{"type": "function", "function": function} for function in functions]
    return True
