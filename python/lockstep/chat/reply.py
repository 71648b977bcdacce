"""From an engine's tokens to an API's events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from deepseek_recipe import InferenceChunk, InferenceFinishReason, PromptUsage, StreamProcessor

from .dialects import Event
from .errors import ChatError
from .worker import Message, Worker

REASONS = {"stop": InferenceFinishReason.Stop, "length": InferenceFinishReason.Length}


class Reply:
    def __init__(
        self, worker: Worker, prompt: list[int], options: Message, parser: StreamProcessor
    ) -> None:
        self.reused: int | None = None  # Until the engine has looked into its cache.
        self.tokens: list[int] = []
        self.last: Message = {}  # The engine's answer, unless a stop sequence came first.
        self._messages = worker.generate(tokens=prompt, **options)
        self._length = len(prompt)
        self._parser = parser

    @property
    def finished(self) -> bool:
        return self._parser.finished

    async def events(self) -> AsyncGenerator[Event, None]:
        """Closing it early cancels the work."""
        async with aclosing(self._messages):
            async for message in self._messages:
                for event in self._take(message):
                    yield event
                if self.finished:
                    return

    def _take(self, message: Message) -> list[Event]:
        if self.reused is None:
            if message.get("event") != "prompt":
                raise ChatError("the engine did not begin with the event 'prompt'", 500)
            self.reused = reused = message["reused"]
            usage = PromptUsage(prompt_tokens=self._length, prompt_cache_hit_tokens=reused)
            return self._parser.push(InferenceChunk.ready(prompt_usage=usage))
        if message.get("event") == "token":
            self.tokens.append(message["token"])
            return self._parser.push(InferenceChunk.tokens(self.tokens[-1:]))
        if "event" in message:
            return []
        if message.get("finish") not in REASONS:
            raise ChatError(f"the engine ended a reply with {message.get('finish')!r}", 500)
        self.last = message
        return self._parser.push(InferenceChunk.finish(REASONS[message["finish"]]))
