"""What each request of the engine protocol does to an open engine."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .engine import Engine, abilities
from .logits import logit_rows

Request = Mapping[str, Any]
Reply = dict[str, Any]


class RefusedError(Exception):
    """The request is at fault, not the engine, whose state is as it was."""


def field(request: Request, key: str) -> Any:
    if key not in request:
        raise RefusedError(f"the request has no {key!r}")
    return request[key]


def _size(engine: Engine, attribute: str, folder: Path, key: str) -> int:
    if hasattr(engine, attribute):
        return int(getattr(engine, attribute))
    config = json.loads((folder / "config.json").read_bytes())
    return int(config.get("text_config", config)[key])


class Session:
    """An open engine. It counts the position, so that the engine need not report one."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self.engine = engine
        self.name = str(getattr(engine, "name", type(engine).__name__))
        self.can = abilities(engine)
        self.vocab = _size(engine, "vocab", folder, "vocab_size")
        self.max_context = _size(engine, "max_context", folder, "max_position_embeddings")
        self._position: int | None = 0  # None once the engine has failed halfway.
        engine.reset()

    def answer(self, request: Request) -> Reply:
        match field(request, "op"):
            case "reset":
                with self._moving_to(0):
                    self.engine.reset()
                return {"position": 0}
            case "feed":
                return self._feed(request)
            case "save":
                return self._save(Path(field(request, "path")))
            case "restore":
                return self._restore(Path(field(request, "path")))
            case "prompt":
                return self._prompt(request)
            case "memory":
                self._need("memory")
                now, peak = self.engine.memory()
                return {"device_bytes": int(now), "device_peak_bytes": int(peak)}
            case op:
                raise RefusedError(f"unknown op {op!r}")

    def _feed(self, request: Request) -> Reply:
        start = self._known_position()
        tokens = self._tokens(request, start)
        count, wanted = len(tokens), field(request, "logits")
        if wanted not in ("all", "last", "none"):
            raise RefusedError(f"logits must be 'all', 'last' or 'none', not {wanted!r}")
        every_row = wanted == "all"
        if every_row:
            self._need("all_logits")
        if start > 0 and count > 1:
            self._need("blocks")
        out = None if wanted == "none" else field(request, "out")
        with self._moving_to(start + count):
            logits = self.engine.feed(tokens) if every_row else self.engine.feed_last(tokens)
            self._deliver(logits, count, out, every_row=every_row)
        return {"position": self._position}

    def _prompt(self, request: Request) -> Reply:
        self._need("prompt")
        tokens, out = self._tokens(request, 0), field(request, "out")
        count = len(tokens)
        with self._moving_to(count):
            logits, reused = self.engine.prompt(tokens)
            self._deliver(logits, count, out, every_row=False)
        return {"position": count, "reused": int(reused)}

    def _save(self, path: Path) -> Reply:
        """A snapshot is a folder: the position, and the engine's files in `state`."""
        self._need("snapshots")
        position, state = self._known_position(), path / "state"
        if path.is_file():
            path.unlink()
        # The position is written last, so that half a snapshot is never restored.
        (path / "position").unlink(missing_ok=True)
        if state.exists():
            shutil.rmtree(state)
        state.mkdir(parents=True)
        self.engine.save(state)
        (path / "position").write_text(str(position))
        return {"bytes": sum(file.stat().st_size for file in path.rglob("*") if file.is_file())}

    def _restore(self, path: Path) -> Reply:
        self._need("snapshots")
        try:
            position = int((path / "position").read_text())
        except (OSError, ValueError):
            raise RefusedError(f"{path} is not a snapshot") from None
        with self._moving_to(position):
            self.engine.restore(path / "state")
        return {"position": position}

    def _tokens(self, request: Request, start: int) -> list[int]:
        tokens = field(request, "tokens")
        if not isinstance(tokens, list) or not tokens:
            raise RefusedError("tokens must be a list of one or more ids")
        for token in tokens:
            if type(token) is not int or not 0 <= token < self.vocab:
                raise RefusedError(f"token {token!r} is not in the vocabulary of {self.vocab}")
        if start + len(tokens) > self.max_context:
            raise RefusedError(
                f"position {start + len(tokens)} is past max_context, {self.max_context}"
            )
        return tokens

    def _deliver(self, logits: object, fed: int, out: str | None, *, every_row: bool) -> None:
        # Even an unwanted row is fetched, or a lazy engine would work and fail in a later request.
        rows = logit_rows(logits, fed=fed, vocab=self.vocab, every_row=every_row)
        if out is not None:
            with Path(out).open("wb") as file:  # Given a name, NumPy would add ".npy" to it.
                np.save(file, rows)

    def _need(self, word: str) -> None:
        if word not in self.can:
            raise RefusedError(f"this engine does not offer {word!r}")

    def _known_position(self) -> int:
        if self._position is None:
            raise RefusedError("an earlier request failed halfway: reset or restore first")
        return self._position

    @contextmanager
    def _moving_to(self, position: int) -> Iterator[None]:
        """If the body raises, the position stays unknown."""
        self._position = None
        yield
        self._position = position
