"""What each request of the engine protocol does to an open engine."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .engine import MOST_NAMED_LOGITS, Engine, abilities
from .logits import logit_rows

Request = Mapping[str, Any]
Reply = dict[str, Any]


class RefusedError(Exception):
    """The engine will not take this request or checkpoint. The message alone is the reply."""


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
        if "named_logits" in self.can:
            engine.vocab = self.vocab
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
            case "generate":
                return self._generate(request)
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
        ids = self._name_logits(request if out else {"ids": [0]})
        with self._moving_to(start + count):
            logits = self.engine.feed(tokens) if every_row else self.engine.feed_last(tokens)
            self._deliver(logits, count, out, ids, every_row=every_row)
        if "stateless" in self.can and hasattr(self.engine, "reused"):
            return {"position": self._position, "reused": int(self.engine.reused)}
        return {"position": self._position}

    def _prompt(self, request: Request) -> Reply:
        self._need("prompt")
        tokens, out = self._tokens(request, 0), field(request, "out")
        count, ids = len(tokens), self._name_logits(request)
        with self._moving_to(count):
            logits, reused = self.engine.prompt(tokens)
            self._deliver(logits, count, out, ids, every_row=False)
        return {"position": count, "reused": int(reused)}

    def _generate(self, request: Request) -> Reply:
        self._need("generate")
        prompt, count = self._tokens(request, 0), field(request, "max_tokens")
        if type(count) is not int or not 0 < count <= self.max_context - len(prompt) + 1:
            raise RefusedError("max_tokens must be 1 or more, and fit within max_context")
        if request.get("temperature") or request.get("stream") or request.get("stop_tokens"):
            raise RefusedError("this engine generates only greedily, with no stream or stop token")
        out = request.get("out")
        ids = self._name_logits(request if out else {"ids": [0]})
        tokens, logits, reused = self.engine.generate(prompt, count)
        self._deliver(logits, count, out, ids, every_row=True)
        return {
            "tokens": [int(token) for token in tokens],
            "finish": "length",
            "reused": int(reused),
            "computed": len(prompt) - int(reused),
        }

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
        tokens = self._token_ids(request, "tokens")
        if start + len(tokens) > self.max_context:
            raise RefusedError(
                f"position {start + len(tokens)} is past max_context, {self.max_context}"
            )
        return tokens

    def _token_ids(self, request: Request, key: str) -> list[int]:
        tokens = field(request, key)
        if not isinstance(tokens, list) or not tokens:
            raise RefusedError(f"{key} must be a list of one or more ids")
        for token in tokens:
            if type(token) is not int or not 0 <= token < self.vocab:
                raise RefusedError(f"token {token!r} is not in the vocabulary of {self.vocab}")
        return tokens

    def _name_logits(self, request: Request) -> list[int] | None:
        """The ids of the logits that the engine will return, or None for all."""
        if "named_logits" not in self.can:
            return None
        ids = self._token_ids(request, "ids") if "ids" in request else None
        if ids and len(ids) > MOST_NAMED_LOGITS:
            raise RefusedError(f"ids has {len(ids)} entries, and the limit is {MOST_NAMED_LOGITS}")
        self.engine.name_logits(ids)
        return ids

    def _deliver(
        self, logits: object, fed: int, out: str | None, ids: list[int] | None, *, every_row: bool
    ) -> None:
        # Even an unwanted row is fetched, or a lazy engine would work and fail in a later request.
        width = len(ids) if ids else self.vocab
        rows = logit_rows(logits, fed=fed, vocab=width, every_row=every_row)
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
