"""Finds a model's folder and its tokenizer."""

import json
import subprocess
from functools import cached_property
from pathlib import Path
from typing import Any

import deepseek_recipe as recipe

from .errors import ChatError, log
from .settings import Setup
from .tokenising import PiecewiseEncoder
from .vocabulary import Vocabulary

HUB_MODEL = "deepseek-ai/DeepSeek-V4.1-Flash"
MAX_TOKENIZER_BYTES = 256 << 20
NOISE = "The weights are synthetic, so the text is noise."


class Model:
    def __init__(self, setup: Setup, chats: bool = True) -> None:
        """Without `chats`, a tokenizer that lacks the chat format's tokens will do."""
        path = _tokenizer_file(setup)
        self._tokenizer_json = _read(path)
        self.tokenizer = _parse(self._tokenizer_json, path)
        self._encoding = recipe.DeepseekV41Encoding().with_tokenizer(self.tokenizer)
        # With the special tokens that it spells out, and without.
        self.encode_text = PiecewiseEncoder(self.tokenizer.encode)
        self._encode_plain = PiecewiseEncoder(self._plain_tokens)
        self._path = path
        self._preset = setup.preset
        self._format_tokens: list[int] = []
        self.why_no_chat = ""
        try:
            self._format_tokens = self._try_chat()
        except ChatError as error:
            if chats:
                raise
            self.why_no_chat = str(error)
        self.folder = _preset_folder(setup, path) if setup.preset else setup.model

    def encode(self, conversation: recipe.Conversation) -> list[int]:
        if self.why_no_chat:
            raise ChatError(f"{self.why_no_chat}; only /v1/completions works with it")
        rendered = self._encoding.render_conversation(conversation)
        text, done = rendered.prompt, 0
        tokens: list[int] = []
        for start, end in rendered.special_ranges:
            tokens += self._encode_plain(text[done:start]) + self.encode_text(text[start:end])
            done = end
        return tokens + self._encode_plain(text[done:])

    def _plain_tokens(self, text: str) -> list[int]:
        """The vendor's code encodes plain text only in a prompt, with two tokens at each end."""
        alone = recipe.Conversation([recipe.UserMessage(text)], thinking_mode=False)
        return self._encoding.encode(alone)[2:-2]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._tokenizer_json)

    def check_fit(self, facts: dict[str, Any]) -> None:
        """`facts` is the engine's reply to `open`."""
        if any(token >= facts["vocab"] for token in self._format_tokens):
            raise ChatError(
                f"{self._path}: not the tokenizer of {self.folder}, which has only "
                f"{facts['vocab']:,} tokens; 'synth --tokenizer' makes a model that fits"
            )

    def is_synthetic(self, facts: dict[str, Any]) -> bool:
        return self._preset or facts.get("synthetic") is True

    def _try_chat(self) -> list[int]:
        messages = [recipe.SystemMessage("a"), recipe.UserMessage("b")]
        tools = [recipe.ToolDefinition("c")]
        try:
            return self._encoding.encode(recipe.Conversation(messages, tools=tools))
        except RuntimeError as error:
            raise ChatError(
                f"{self._path}: not a tokenizer for V4.1's chat format: {error}"
            ) from None


def _tokenizer_file(setup: Setup) -> Path:
    if setup.tokenizer:
        return Path(setup.tokenizer)
    if not setup.preset:
        return Path(setup.model, "tokenizer.json")
    import huggingface_hub  # It is slow to load.

    cached = huggingface_hub.try_to_load_from_cache(HUB_MODEL, "tokenizer.json")
    if isinstance(cached, str):
        return Path(cached)
    log(f"[tokenizer] fetching tokenizer.json, 6 MB, of {HUB_MODEL} from Hugging Face")
    try:
        return Path(huggingface_hub.hf_hub_download(HUB_MODEL, "tokenizer.json"))
    except Exception as error:  # Each HTTP library has its own.
        raise ChatError(
            f"cannot fetch tokenizer.json of {HUB_MODEL}; give a copy with --tokenizer. "
            f"The cause: {error.__cause__ or error}"
        ) from None


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TOKENIZER_BYTES + 1)
    except OSError as error:
        raise ChatError(f"{path}: cannot read: {error.strerror}") from None
    if len(content) > MAX_TOKENIZER_BYTES:
        raise ChatError(f"{path}: larger than the limit of {MAX_TOKENIZER_BYTES >> 20} MiB")
    try:
        return content.decode(json.detect_encoding(content))
    except ValueError as error:
        raise ChatError(f"{path}: not a tokenizer.json: {error}") from None


def _parse(text: str, path: Path) -> recipe.Tokenizer:
    try:
        return recipe.Tokenizer.from_str(text)
    except (ValueError, RuntimeError) as error:
        raise ChatError(f"{path}: not a tokenizer.json: {error}") from None


def _preset_folder(setup: Setup, tokenizer: Path) -> str:
    command = [setup.program, "synth", setup.model, f"--tokenizer={tokenizer}"]
    result = subprocess.run(command, stdout=subprocess.PIPE, errors="surrogateescape")
    if result.returncode != 0:
        raise ChatError(f"{tokenizer}: cannot make {setup.model} with this vocabulary")
    return result.stdout.removesuffix("\n")
