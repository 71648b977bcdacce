"""What the adapters of servers share. A server keeps no sequence, and gives only some logits."""

import argparse
import copy
import secrets
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..engine import MOST_NAMED_LOGITS, Engine, Generated
from ..server import serve
from ..session import RefusedError, has_draft_head
from . import server_process
from .installation import unusable
from .server_process import LaunchCommand, ServerError, ServerProcess

Rows = NDArray[np.float32]


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    logprobs: list[dict[int, float | None]]  # For each of those, by token id.
    reused: int  # Tokens of the prompt that came from the server's prefix cache.
    drafted: int = 0  # Guesses that it verified, and those that stayed, if it says so.
    accepted: int = 0


class HttpEngine(Engine):
    """A feed sends the whole sequence again, so its earlier tokens go through the prefix cache."""

    can = ("blocks", "logprobs", "stateless")
    example: ClassVar[str]  # Of a launch command.
    api_key_variable: ClassVar[str] = ""

    def __init__(self, command: LaunchCommand, options: argparse.Namespace, folder: Path) -> None:
        model = self.model_path(folder)
        if options.draft_flags and has_draft_head(folder):  # A server refuses them on any other.
            command = copy.copy(command)
            flags = [flag.replace("{model}", str(model)) for flag in options.draft_flags]
            command.add(*self.fill_draft_flags(flags, folder))
        self.server = ServerProcess(command, model, options, self.api_key_variable)
        self._ids: list[int] | None = None
        try:
            self.introduce()
        except ServerError as error:
            self.server.stop()
            raise RefusedError(f"{error}, to a first short prompt") from None
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            self.server.stop()
            unusable(
                f"the server does not answer as '{self.example}' does ({error}). Use the adapter "
                "for its kind: vllm, sglang or llama_server"
            )

    def model_path(self, folder: Path) -> Path:
        """What {model} stands for."""
        return folder

    def fill_draft_flags(self, flags: list[str], folder: Path) -> list[str]:
        """Fills any places in --draft-flags that only this kind of server has."""
        return flags

    @abstractmethod
    def introduce(self) -> None:
        """Asks the server for `name` and `max_context`, and makes sure of what it can give."""

    @abstractmethod
    def complete(
        self, prompt: list[int], count: int, ids: list[int], cache_salt: str | None
    ) -> Completion:
        """Exactly `count` greedy tokens. A prompt reuses only earlier ones with its salt.

        Several threads may call this at once, but then without a salt.
        """

    def name_logits(self, ids: list[int] | None) -> None:
        self._ids = ids

    def reset(self) -> None:
        self._tokens: list[int] = []
        self._cache_salt: str | None = secrets.token_hex(8)  # So that the prefill is cold.

    def feed(self, tokens: list[int]) -> object:
        self._tokens += tokens
        made = self._logprobs(self._tokens, 1, self._ids, self._cache_salt)
        self.reused = made.reused
        return made.logits

    def prompt(self, tokens: list[int]) -> tuple[object, int]:
        self._tokens, self._cache_salt = [], None
        return self.feed(tokens), self.reused

    def generate(self, tokens: list[int], count: int, ids: list[int] | None) -> Generated:
        return self._logprobs(tokens, count, ids, None)

    def _logprobs(
        self, prompt: list[int], count: int, ids: list[int] | None, cache_salt: str | None
    ) -> Generated:
        """A whole row takes a request for each part of the vocabulary."""
        ids = ids or list(range(self.vocab))
        parts = [ids[i : i + MOST_NAMED_LOGITS] for i in range(0, len(ids), MOST_NAMED_LOGITS)]
        answers = [self.complete(prompt, count, part, cache_salt) for part in parts]
        if any(answer.tokens != answers[0].tokens for answer in answers) and count > 1:
            raise RuntimeError("the server does not repeat its reply, so name the logits in 'ids'")
        rows = [_rows(answer, count, part) for answer, part in zip(answers, parts, strict=True)]
        first = answers[0]
        return Generated(first.tokens, np.hstack(rows), first.reused, first.drafted, first.accepted)

    @classmethod
    def parser(cls, description: str | None) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
        server_process.add_options(parser, cls.example)
        return parser

    @classmethod
    def serve(cls, command: LaunchCommand, options: argparse.Namespace, seconds: float = 0) -> None:
        """`seconds` are for whatever comes before the server's start."""
        serve(partial(cls, command, options), open_seconds=options.start_timeout + seconds + 60)


def _rows(answer: Completion, count: int, ids: Iterable[int]) -> Rows:
    if len(answer.tokens) != count or len(answer.logprobs) != count:
        raise RefusedError(
            f"the server was asked for {count} tokens, but gave {len(answer.tokens)}, with "
            f"log-probabilities for {len(answer.logprobs)}"
        )
    try:  # JSON has no NaN, and some servers write null, which becomes one again here.
        return np.array([[row[i] for i in ids] for row in answer.logprobs], dtype=np.float32)
    except KeyError as error:
        raise RuntimeError(f"the server left out the log-probability of token {error}") from None
