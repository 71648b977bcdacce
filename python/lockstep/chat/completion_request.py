"""A request to /v1/completions, with the fields that vLLM adds to OpenAI's."""

from typing import Any

import deepseek_recipe as recipe

from ..engine import MOST_NAMED_LOGITS
from .dialects import Body
from .errors import ChatError
from .model import Model

# The engine holds the logits of a reply in memory.
MAX_LOGITS = 1 << 26
# Fields that are accepted only with the value that changes nothing.
NEUTRAL: Body = {
    "n": 1,
    "best_of": 1,
    "echo": False,
    "suffix": "",
    "stop": [],
    "logit_bias": {},
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "min_p": 0,
    "min_tokens": 0,
}
WITHOUT_EFFECT = ("model", "user", "request_id")


class CompletionRequest:
    def __init__(self, body: Body, model: Model, vocab: int) -> None:
        self._unread = {name: value for name, value in body.items() if value is not None}
        self._vocab = vocab
        self.prompt = self._prompt(model)
        self.max_tokens: int = self._number("max_tokens", 16, 0, (1 << 31) - 1)
        self.options = self._sampling()  # Fields of the protocol's `generate`.
        self.logprobs: int | None = self._number("logprobs", None, 0, MOST_NAMED_LOGITS)
        self.logprob_token_ids = self._token_ids("logprob_token_ids")
        self.tokens_as_ids = self._flag("return_tokens_as_token_ids", False)
        self.return_token_ids = self._flag("return_token_ids", False)
        self.skip_special_tokens = self._flag("skip_special_tokens", True)
        self.stream = self._flag("stream", False)
        stream_options = self._unread.pop("stream_options", {})
        if not isinstance(stream_options, dict):
            raise ChatError("stream_options: must be an object")
        self.include_usage = stream_options.get("include_usage") is True
        self._check_logprobs()
        for name, value in self._unread.items():
            if name not in WITHOUT_EFFECT and value != NEUTRAL.get(name):
                raise ChatError(f"{name[:100]}: is not supported on /v1/completions")

    def _prompt(self, model: Model) -> list[int]:
        begins = self._flag("add_special_tokens", True)
        prompt = self._unread.get("prompt")
        if isinstance(prompt, list) and prompt and isinstance(prompt[0], list | str):
            if len(prompt) > 1:
                raise ChatError("prompt: several prompts are not supported; send one at a time")
            prompt = self._unread["prompt"] = prompt[0]
        if isinstance(prompt, str):
            text = (recipe.SpecialToken.Bos.default_str() if begins else "") + prompt
            try:
                self._unread["prompt"] = model.encode_text(text)
            except UnicodeError:
                raise ChatError("prompt: holds half of a surrogate pair") from None
        if not (tokens := self._token_ids("prompt")):
            raise ChatError("prompt: must be a text or a list of token ids, and not empty")
        return tokens

    def _sampling(self) -> Body:
        options: Body = {
            "temperature": self._number("temperature", 1, 0, 100, whole=False),
            "top_p": self._number("top_p", 1, 0, 1, whole=False),
            "top_k": max(self._number("top_k", 0, -1, (1 << 31) - 1), 0),
        }
        if (seed := self._number("seed", None, -(1 << 63), (1 << 63) - 1)) is not None:
            options["seed"] = seed % (1 << 63)
        stops, ignore_eos = self._token_ids("stop_token_ids"), self._flag("ignore_eos", False)
        if stops and not ignore_eos:
            raise ChatError("stop_token_ids: is supported only with ignore_eos")
        if ignore_eos:
            options["stop_tokens"] = stops
        if not isinstance(salt := self._unread.pop("cache_salt", ""), str) or len(salt) > 1024:
            raise ChatError("cache_salt: must be a text of at most 1024 characters")
        return options | ({"cache_salt": salt.encode("unicode_escape").decode()} if salt else {})

    def _check_logprobs(self) -> None:
        if self.logprob_token_ids and self.logprobs is None:
            raise ChatError("logprob_token_ids: needs logprobs")
        if len(self.logprob_token_ids) > MOST_NAMED_LOGITS:
            raise ChatError(f"logprob_token_ids: may have at most {MOST_NAMED_LOGITS} ids")
        if self.stream and self.logprobs is not None:
            raise ChatError("logprobs: is not supported with stream")
        if self.logprobs is not None and self.max_tokens > MAX_LOGITS // self._vocab:
            raise ChatError(f"max_tokens: with logprobs, at most {MAX_LOGITS // self._vocab}")

    def _flag(self, name: str, usual: bool) -> bool:
        if not isinstance(value := self._unread.pop(name, usual), bool):
            raise ChatError(f"{name}: must be true or false")
        return value

    def _number(self, name: str, usual: Any, least: int, most: int, whole: bool = True) -> Any:
        if (value := self._unread.pop(name, None)) is None:
            return usual
        if type(value) not in ((int,) if whole else (int, float)) or not least <= value <= most:
            raise ChatError(f"{name}: must be a {'whole ' * whole}number from {least} to {most}")
        return value

    def _token_ids(self, name: str) -> list[int]:
        tokens = self._unread.pop(name, [])
        if not isinstance(tokens, list) or not all(
            type(token) is int and 0 <= token < self._vocab for token in tokens
        ):
            raise ChatError(f"{name}: must be a list of token ids from 0 to {self._vocab - 1}")
        return tokens
