"""`lockstep generate`, when it is given text."""

import json
import sys
from contextlib import aclosing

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
        prompt = model.encoding.encode(conversation)
    async with Worker(setup.engine, model.folder) as worker:
        if len(prompt) >= (context := worker.facts["max_context"]):
            raise ChatError(f"the text has {len(prompt):,} tokens, and the context {context:,}")
        if setup.preset or worker.facts.get("synthetic") is True:
            log(f"lockstep: {NOISE}")
        reply = Reply(worker, prompt, settings.options, _parser(conversation, model))
        parts = {"content": "", "reasoning_content": ""}
        async with aclosing(reply.events()) as events:
            async for event in events:
                delta = json.loads(event.to_json())["choices"][0]["delta"]
                for part, stream in (("reasoning_content", sys.stderr), ("content", sys.stdout)):
                    parts[part] += (piece := delta.get(part) or "")
                    if not settings.json:
                        stream.buffer.write(piece.encode())
                        stream.buffer.flush()
    del reply.last["id"]
    texts = {"text": parts["content"], "thinking": parts["reasoning_content"]}
    print(json.dumps(reply.last | texts | {"prompt": prompt}) if settings.json else "", flush=True)


def _parser(conversation: recipe.Conversation, model: Model) -> recipe.StreamProcessor:
    request = recipe.ConversationRequest(conversation, recipe.ModelVersion.DeepseekV41Flash)
    stage = recipe.ThinkingInitialStage.ReasoningStart if conversation.thinking_mode else None
    return recipe.StreamProcessor(
        recipe.ChatCompletionRequest.chunk_generator(request, "", ""),
        recipe.ParsingOptions(parse_tool_calls=False, thinking_initial_stage=stage),
        model.tokenizer,
    )
