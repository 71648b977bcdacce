"""`lockstep generate`, when it is given text."""

import json
import shutil
import sys
import tempfile
from contextlib import aclosing
from typing import TextIO

import deepseek_recipe as recipe

from .errors import ChatError, log
from .model import NOISE, Model
from .reply import Reply
from .settings import Generate, Setup
from .worker import Worker


async def generate(setup: Setup, settings: Generate) -> None:
    model = Model(setup, chats=not settings.raw)
    system = [recipe.SystemMessage(settings.system)] if settings.system else []
    conversation = recipe.Conversation(
        [*system, recipe.UserMessage(settings.text)], thinking_mode=setup.thinking
    )
    if settings.raw:
        prompt = model.tokenizer.encode(recipe.SpecialToken.Bos.default_str() + settings.text)
    else:
        prompt = model.encode(conversation)
    # On a terminal the engine's log would break into the reply, so it comes afterwards.
    with tempfile.TemporaryFile() as engine_log:
        try:
            async with Worker(setup.engine, model.folder, log_file=engine_log) as worker:
                if not settings.raw:
                    model.check_fit(worker.facts)
                if len(prompt) >= (context := worker.facts["max_context"]):
                    raise ChatError(
                        f"the text has {len(prompt):,} tokens, and the context {context:,}"
                    )
                if model.is_synthetic(worker.facts):
                    log(f"lockstep: {NOISE}")
                reply = Reply(worker, prompt, settings.options, _parser(conversation, model))
                texts = await _read(reply, shown=not settings.json)
            del reply.last["id"]
            whole = json.dumps(reply.last | texts | {"prompt": prompt}) if settings.json else ""
            _show(whole + "\n", sys.stdout)
        finally:
            engine_log.seek(0)
            shutil.copyfileobj(engine_log, sys.stderr.buffer)
            sys.stderr.flush()


async def _read(reply: Reply, shown: bool) -> dict[str, str]:
    texts = {"text": "", "thinking": ""}
    async with aclosing(reply.events()) as events:
        async for event in events:
            delta = json.loads(event.to_json())["choices"][0]["delta"]
            texts["thinking"] += (thought := delta.get("reasoning_content") or "")
            texts["text"] += (text := delta.get("content") or "")
            if shown:
                _show(thought, sys.stderr)
                _show(text, sys.stdout)
    return texts


def _show(text: str, stream: TextIO) -> None:
    """In UTF-8 whatever the locale, and with nothing left to fail again at exit."""
    try:
        with open(stream.fileno(), "wb", closefd=False) as file:
            file.write(text.encode())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ChatError(f"cannot write the reply: {error.strerror}") from None


def _parser(conversation: recipe.Conversation, model: Model) -> recipe.StreamProcessor:
    request = recipe.ConversationRequest(conversation, recipe.ModelVersion.DeepseekV41Flash)
    stage = recipe.ThinkingInitialStage.ReasoningStart if conversation.thinking_mode else None
    return recipe.StreamProcessor(
        recipe.ChatCompletionRequest.chunk_generator(request, "", ""),
        recipe.ParsingOptions(parse_tool_calls=False, thinking_initial_stage=stage),
        model.tokenizer,
    )
