"""The answer to a request to /v1/completions, in vLLM's form."""

import asyncio
import codecs
import json
import secrets
import tempfile
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import accumulate
from pathlib import Path

import numpy as np

from .completion_request import CompletionRequest
from .dialects import Body
from .errors import ChatError
from .vocabulary import Vocabulary
from .worker import Message, Worker

LEAST_LOGPROB = -9999.0  # JSON has no infinity.


class Completion:
    def __init__(
        self, request: CompletionRequest, worker: Worker, vocabulary: Vocabulary, model_name: str
    ) -> None:
        self.id = "cmpl-" + secrets.token_hex(12)
        self.tokens: list[int] = []  # With the stop token, as in vLLM.
        self.reused = 0
        self.finished = False
        self._guesses: Body = {}
        self._request = request
        self._worker = worker
        self._vocabulary = vocabulary
        self._head = {
            "id": self.id,
            "object": "text_completion",
            "created": int(time.time()),
            "model": model_name,
        }

    async def whole(self) -> Body:
        with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
            out = Path(folder, "logits.npy")
            wanted = {} if self._request.logprobs is None else {"out": str(out)}
            async with aclosing(self._pieces(**wanted)) as pieces:
                choices = [choice async for choice in pieces]
            choice = choices[-1] | {"text": "".join(piece["text"] for piece in choices)}
            if wanted:
                choice["logprobs"] = await asyncio.to_thread(self._logprobs, out)
        if self._request.return_token_ids:
            choice |= {"token_ids": self.tokens, "prompt_token_ids": self._request.prompt}
        return self._head | {"choices": [choice], "usage": self._usage()}

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """Server-sent events. Closing it early cancels the work."""
        async with aclosing(self._pieces()) as pieces:
            async for choice in pieces:
                yield _event(self._head | {"choices": [choice]})
        if self._request.include_usage:
            yield _event(self._head | {"choices": [], "usage": self._usage()})

    async def _pieces(self, **fields: str) -> AsyncGenerator[Body, None]:
        """A choice for each token, and a last one with the reason for the end."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        request = self._request
        messages = self._worker.generate(tokens=request.prompt, **request.options, **fields)
        async with aclosing(messages):
            async for message in messages:
                if message.get("event") == "token":
                    token = message["token"]
                    hidden = request.skip_special_tokens and token in self._vocabulary.special
                    text = decoder.decode(b"" if hidden else self._vocabulary.bytes_of(token))
                    yield self._choice(text, [token])
                elif "event" not in message:
                    yield self._last_choice(decoder.decode(b"", final=True), message)

    def _last_choice(self, text: str, reply: Message) -> Body:
        self.reused, self.finished = reply["reused"], True
        if drafted := reply.get("drafted"):
            self._guesses["completion_tokens_details"] = {
                "accepted_prediction_tokens": reply["accepted"],
                "rejected_prediction_tokens": drafted - reply["accepted"],
            }
        stop = [reply["stop_token"]] if "stop_token" in reply else []
        named = stop if "stop_tokens" in self._request.options else []
        reasons = {"finish_reason": reply["finish"], "stop_reason": named[0] if named else None}
        return self._choice(text, stop) | reasons

    def _choice(self, text: str, tokens: list[int]) -> Body:
        self.tokens += tokens
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": None}
        return choice | ({"token_ids": tokens} if self._request.return_token_ids else {})

    def _usage(self) -> Body:
        prompt = len(self._request.prompt)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": len(self.tokens),
            "total_tokens": prompt + len(self.tokens),
            "prompt_tokens_details": {"cached_tokens": self.reused},
        } | self._guesses

    def _logprobs(self, path: Path) -> Body:
        """Those of the model, before the temperature, top_k and top_p."""
        try:
            logits = np.load(path)
        except (OSError, EOFError, ValueError):
            raise ChatError("logprobs: the engine did not write the logits to 'out'", 500) from None
        if not np.all(logits < np.inf):
            raise ChatError("the engine's logits hold a NaN or an infinity", 500)
        request = self._request
        chosen, listed = [], []
        for token, row in zip(self.tokens, logits, strict=True):
            logprobs = row.astype(np.float64) - row.max()
            logprobs = np.maximum(logprobs - np.log(np.exp(logprobs).sum()), LEAST_LOGPROB)
            others = (
                request.logprob_token_ids or np.argsort(-row, kind="stable")[: request.logprobs]
            )
            # Tokens with the same text share an entry, and the likeliest comes last.
            ids = sorted({token, *map(int, others)}, key=logprobs.__getitem__)
            chosen.append(float(logprobs[token]))
            listed.append({self._spelling(i): float(logprobs[i]) for i in ids})
        spellings = [self._spelling(token) for token in self.tokens]
        return {
            "tokens": spellings,
            "token_logprobs": chosen,
            "top_logprobs": listed,
            "text_offset": list(accumulate(map(len, spellings), initial=0))[:-1],
        }

    def _spelling(self, token: int) -> str:
        if self._request.tokens_as_ids:
            return f"token_id:{token}"
        return self._vocabulary.bytes_of(token).decode(errors="replace")


def _event(body: Body) -> bytes:
    return f"data: {json.dumps(body)}\n\n".encode()
