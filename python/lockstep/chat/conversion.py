"""The vendor's conversion of a request, made to take all that the APIs themselves take."""

import json
from typing import Any

import deepseek_recipe as recipe

from .dialects import Body, Dialect
from .errors import ChatError
from .wishes import Wishes


def convert(
    dialect: Dialect, body: Body, wishes: Wishes, thinking: bool
) -> tuple[recipe.ConversationRequest, recipe.Conversation, recipe.ParsingOptions]:
    """The conversation and the options are to be used in place of the request's own."""
    schemas: dict[str, Any] = {}
    try:
        request = _convert(dialect, body, thinking)
    except ChatError as error:
        # Its check knows no JavaScript patterns, and one such tool would fail every turn of an
        # agent. A schema only goes into the prompt, so it is put back afterwards.
        if "Invalid schema for function" not in str(error):
            raise
        for tool, key in dialect.tool_schemas(body):
            if isinstance(tool.get(key), dict):
                schemas[tool["name"]], tool[key] = tool[key], {"type": "object"}
                tool.pop("strict", None)
        request = _convert(dialect, body, thinking)
    conversation = _amended(request.conversation, wishes, schemas, dialect.answer_schema(body))
    parsing = request.parsing_options
    parsing.starts_in_tool_calls = conversation.tool_choice == "required"
    if wishes.continues:
        parsing.parse_json_output = False  # It would blank all that comes before an opening brace.
        stages = recipe.ThinkingInitialStage
        answered = conversation.messages[-1].content or not conversation.thinking_mode
        stage = stages.ContentContinuation if answered else stages.ReasoningContinuation
        parsing.thinking_initial_stage = stage
    return request, conversation, parsing


def _encoded(body: Body) -> bytes:
    # JavaScript clients cut strings between the halves of a character.
    return json.dumps(body, ensure_ascii=False).encode(errors="replace")


def _convert(dialect: Dialect, body: Body, thinking: bool) -> recipe.ConversationRequest:
    try:
        request = dialect.request(_encoded(body))
    except ValueError as error:
        raise ChatError(_field_at_fault(dialect, body) + str(error)) from None
    # Claude Code names several models, and all of them are this one.
    options = recipe.ConversionOptions(default_thinking_mode=thinking).with_model_alias(
        request.model, recipe.ModelVersion.DeepseekV41Flash
    )
    try:
        converted: recipe.ConversationRequest = request.convert(options)
    except recipe.ConversionError as error:
        raise ChatError(str(error), error.status_code) from None
    return converted


def _field_at_fault(dialect: Dialect, body: Body) -> str:
    for name, value in body.items():
        try:
            dialect.request(_encoded({"model": "", "messages": [], name: value}))
        except ValueError:
            return f"{name}: "
    return ""


def _amended(
    old: recipe.Conversation, wishes: Wishes, schemas: dict[str, Any], answer: Any
) -> recipe.Conversation:
    def whole(tools: list[recipe.ToolDefinition]) -> list[recipe.ToolDefinition]:
        return [
            recipe.ToolDefinition(
                t.name, t.description, schemas.get(t.name, t.parameters), t.strict, t.defer_loading
            )
            for t in tools
        ]

    must_call = wishes.must_call and old.tools and not old.thinking_mode
    if not (schemas or answer is not None or must_call or wishes.continues):
        return old
    messages = [
        recipe.SystemMessage(m.content, m.image_sources, whole(m.tools))
        if isinstance(m, recipe.SystemMessage) and m.tools
        else m
        for m in old.messages
    ]
    if wishes.continues:
        if old.tool_choice == "required" or wishes.must_call:
            raise ChatError("tool_choice: cannot force a call in a message that is continued")
        begun: list[recipe.Message] = []
        while messages and messages[-1].role == "assistant":
            begun.insert(0, messages.pop())
        text = "".join(message.content for message in begun)
        thought = "".join(message.reasoning_content or "" for message in begun)
        messages.append(recipe.AssistantMessage(text, thought or None, prefix=True))
    return recipe.Conversation(
        messages,
        thinking_mode=old.thinking_mode,
        tools=whole(old.tools),
        tool_choice="required" if must_call else old.tool_choice,
        reasoning_effort=old.reasoning_effort,
        response_format="json_object" if old.response_format == "json_object" else "text",
        response_schema=old.response_schema if answer is None else answer,
        response_regex=old.response_regex,
    )
