"""What each request of the engine protocol does to an open engine."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .engine import MOST_NAMED_LOGITS, BatchEntry, Engine, Generated, abilities
from .logits import logit_rows

Request = Mapping[str, Any]
Reply = dict[str, Any]
MOST_SLOTS = 1024


class RefusedError(Exception):
    """The engine will not take this request or checkpoint. The message alone is the reply."""


def field(request: Request, key: str) -> Any:
    if key not in request:
        raise RefusedError(f"the request has no {key!r}")
    return request[key]


def _number(request: Request, key: str, least: int, most: float = float("inf")) -> int:
    """It may be left out, and is then the least."""
    value = request.get(key, least)
    if type(value) is not int or not least <= value <= most:
        limit = "or more" if most == float("inf") else f"to {most}"
        raise RefusedError(f"{key} is {value!r}, but must be {least} {limit}")
    return value


def text_config(folder: Path) -> Mapping[str, Any]:
    config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
    return dict(config.get("text_config", config))


def has_draft_head(folder: Path) -> bool:
    config = text_config(folder)
    return bool(config.get("dspark_block_size") and config.get("num_nextn_predict_layers"))


def _size(engine: Engine, attribute: str, folder: Path, key: str) -> int:
    if hasattr(engine, attribute):
        return int(getattr(engine, attribute))
    return int(text_config(folder)[key])


class _Feed(NamedTuple):
    """A feed, or an entry of a batch, that has been checked."""

    entry: BatchEntry
    reject: int
    out: str | None
    end: int  # The position after it.


class Session:
    """An open engine. It counts the positions, so that the engine need not report any."""

    def __init__(self, engine: Engine, folder: Path, request: Request | None = None) -> None:
        """`request` is the protocol's `open`."""
        self.engine = engine
        self.name = str(getattr(engine, "name", type(engine).__name__))
        self.can = abilities(engine)
        if "drafts" in self.can and not has_draft_head(folder):
            self.can.remove("drafts")
        self.slots, self.max_reject = self._reserve(request or {})
        self.vocab = _size(engine, "vocab", folder, "vocab_size")
        if "named_logits" in self.can:
            engine.vocab = self.vocab
        self.max_context = _size(engine, "max_context", folder, "max_position_embeddings")
        # By slot. None once the engine has failed halfway.
        self._positions: list[int | None] = [0] * self.slots
        for slot in reversed(range(self.slots)):
            self._select(slot)
            engine.reset()

    def _reserve(self, request: Request) -> tuple[int, int]:
        slots = _number(request, "slots", 1) if "slots" in self.can else 1
        max_reject = _number(request, "max_reject", 0) if "rollback" in self.can else 0
        if not {"slots", "rollback"} & set(self.can):
            return slots, max_reject
        granted = self.engine.reserve(min(slots, MOST_SLOTS), max_reject)
        return min(int(granted[0]), slots), min(int(granted[1]), max_reject)

    def _select(self, slot: int) -> None:
        self._slot = slot
        if "slots" in self.can:
            self.engine.select(slot)

    def answer(self, request: Request) -> Reply:
        self._select(_number(request, "slot", 0, self.slots - 1))
        match field(request, "op"):
            case "reset":
                with self._moving_to(0):
                    self.engine.reset()
                return {"position": 0}
            case "feed":
                return self._feed(request)
            case "batch":
                return self._batch(field(request, "feeds"))
            case "draft":
                return self._draft(request)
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

    def _check_feed(self, request: Request) -> _Feed:
        slot = _number(request, "slot", 0, self.slots - 1)
        start = self._known_position(slot)
        tokens = self._tokens(request, start)
        count, wanted = len(tokens), field(request, "logits")
        if wanted not in ("all", "last", "none"):
            raise RefusedError(f"logits must be 'all', 'last' or 'none', not {wanted!r}")
        if wanted == "all":
            self._need("all_logits")
        if start > 0 and count > 1:
            self._need("blocks")
        reject = _number(request, "reject", 0, min(self.max_reject, count - 1))
        if reject and wanted != "all":
            raise RefusedError("a feed with 'reject' needs all its logits")
        out = None if wanted == "none" else field(request, "out")
        return _Feed(BatchEntry(slot, tokens, wanted == "all"), reject, out, start + count - reject)

    def _finish(self, feed: _Feed, logits: object, ids: list[int] | None = None) -> None:
        """The engine learns of a rejection only after it has given the logits."""
        slot, tokens, every_row = feed.entry
        self._deliver(logits, len(tokens), feed.out, ids, every_row=every_row)
        if feed.reject:
            self._select(slot)
            self.engine.rollback(feed.reject)
        self._positions[slot] = feed.end

    def _feed(self, request: Request) -> Reply:
        feed = self._check_feed(request)
        ids = self._name_logits(request if feed.out else {"ids": [0]})
        slot, tokens, every_row = feed.entry
        self._positions[slot] = None
        logits = self.engine.feed(tokens) if every_row else self.engine.feed_last(tokens)
        self._finish(feed, logits, ids)
        if "stateless" in self.can and hasattr(self.engine, "reused"):
            return {"position": feed.end, "reused": int(self.engine.reused)}
        return {"position": feed.end}

    def _batch(self, requests: object) -> Reply:
        self._need("slots")
        if not (isinstance(requests, list) and requests) or any(
            not isinstance(request, dict) for request in requests
        ):
            raise RefusedError("feeds must be a list of one or more objects")
        feeds = [self._check_feed(request) for request in requests]
        entries = [feed.entry for feed in feeds]
        if len({entry.slot for entry in entries}) < len(entries):
            raise RefusedError("a slot comes twice in the batch")
        if any(len(entry.tokens) > 1 for entry in entries):
            self._need("ragged")
        for entry in entries:
            self._positions[entry.slot] = None
        logits = self.engine.feed_batch(entries)
        if len(logits) != len(entries):
            raise ValueError(f"feed_batch gave logits for {len(logits)} of {len(entries)} entries")
        for feed, rows in zip(feeds, logits, strict=True):
            self._finish(feed, rows)
        return {"positions": [feed.end for feed in feeds]}

    def _draft(self, request: Request) -> Reply:
        self._need("drafts")
        field(request, "lead")
        lead = _number(request, "lead", 0, self.vocab - 1)
        if not self._known_position(self._slot):
            raise RefusedError("a draft needs at least one token that was fed")
        tokens, confidence, logits = self.engine.draft(lead)
        self._deliver(logits, len(tokens), request.get("out"), None, every_row=True)
        chances = [float(chance) for chance in confidence]
        if not np.isfinite(chances).all():  # JSON has no NaN.
            raise ValueError(f"the draft's confidence is {chances}")
        return {"tokens": [int(token) for token in tokens], "confidence": chances}

    def _prompt(self, request: Request) -> Reply:
        self._need("prompt")
        tokens, out = self._tokens(request, 0), field(request, "out")
        count, ids = len(tokens), self._name_logits(request)
        with self._moving_to(count):
            logits, reused = self.engine.prompt(tokens)
            self._deliver(logits, count, out, ids, every_row=False)
        return {"position": count, "reused": int(reused)}

    def generate(self, request: Request) -> Reply:
        """Several threads may call this at once."""
        self._need("generate")
        prompt, count = self._tokens(request, 0), field(request, "max_tokens")
        if type(count) is not int or not 0 < count <= self.max_context - len(prompt) + 1:
            raise RefusedError("max_tokens must be 1 or more, and fit within max_context")
        if request.get("temperature") or request.get("stream") or request.get("stop_tokens"):
            raise RefusedError("this engine generates only greedily, with no stream or stop token")
        out = request.get("out")
        ids = self._named_ids(request if out else {"ids": [0]})
        made = Generated(*self.engine.generate(prompt, count, ids))
        self._deliver(made.logits, count, out, ids, every_row=True)
        guesses = {"drafted": int(made.drafted), "accepted": int(made.accepted)}
        return {
            "tokens": [int(token) for token in made.tokens],
            "finish": "length",
            "reused": int(made.reused),
            "computed": len(prompt) - int(made.reused),
        } | (guesses if made.drafted else {})

    def _save(self, path: Path) -> Reply:
        """A snapshot is a folder: the position, and the engine's files in `state`."""
        self._need("snapshots")
        position, state = self._known_position(self._slot), path / "state"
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

    def _named_ids(self, request: Request) -> list[int] | None:
        """The ids of the logits that the engine will return, or None for all."""
        if "named_logits" not in self.can:
            return None
        ids = self._token_ids(request, "ids") if "ids" in request else None
        if ids and len(ids) > MOST_NAMED_LOGITS:
            raise RefusedError(f"ids has {len(ids)} entries, and the limit is {MOST_NAMED_LOGITS}")
        return ids

    def _name_logits(self, request: Request) -> list[int] | None:
        ids = self._named_ids(request)
        if "named_logits" in self.can:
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

    def _known_position(self, slot: int) -> int:
        if (position := self._positions[slot]) is None:
            raise RefusedError("an earlier request failed halfway: reset or restore first")
        return position

    @contextmanager
    def _moving_to(self, position: int) -> Iterator[None]:
        """If the body raises, the position of the selected slot stays unknown."""
        self._positions[self._slot] = None
        yield
        self._positions[self._slot] = position
