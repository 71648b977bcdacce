"""Serves a model that has no KV cache: any function from all tokens to the logits of each."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .engine import Engine
from .server import serve

Forward = Callable[[list[int]], Any]
Loader = Callable[[Path], Forward]


class Cacheless(Engine):
    can = ("blocks", "all_logits", "stateless", "reopen")

    def __init__(self, load: Loader, name: str, max_context: int | None, folder: Path) -> None:
        self.name = name
        if max_context is not None:
            self.max_context = max_context
        self._forward = load(folder)

    def reset(self) -> None:
        self._tokens: list[int] = []

    def feed(self, tokens: list[int]) -> object:
        self._tokens += tokens
        logits = self._forward(list(self._tokens))
        shape = list(getattr(logits, "shape", ()))
        if len(shape) < 2 or shape[-2] != len(self._tokens):
            got = f"shape {shape}" if shape else f"a {type(logits).__name__}"
            raise ValueError(
                f"the function must return an array with a row of logits for each of its "
                f"{len(self._tokens)} tokens, but returned {got}"
            )
        return logits[..., -len(tokens) :, :]


def serve_cacheless(
    load: Loader, *, name: str = "a model with no cache", max_context: int | None = None
) -> None:
    """Like `serve`. `load` takes a checkpoint's folder, and returns the function."""
    serve(partial(Cacheless, load, name, max_context))
