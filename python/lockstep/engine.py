"""The class that a user fills in."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

DECLARED_WORDS = ("blocks", "all_logits", "logprobs", "invariant", "reopen", "stateless")
# These are declared too, and need those methods.
METHODS_OF_WORDS = {
    "slots": ("select", "feed_batch"),
    "ragged": ("select", "feed_batch"),
    "rollback": ("rollback",),
    "drafts": ("draft",),
}
MOST_NAMED_LOGITS = 256


class BatchEntry(NamedTuple):
    slot: int
    tokens: list[int]
    every_row: bool  # Otherwise the logits of the last token will do.


class Generated(NamedTuple):
    tokens: list[int]
    logits: object  # A row for each token: those that it was chosen from.
    reused: int  # Tokens of the prompt that came from a prefix cache.
    drafted: int = 0  # Guesses that were verified, and those that stayed.
    accepted: int = 0


class Engine(ABC):
    """One checkpoint, with one sequence or, with `slots`, several.

    Logits are a NumPy, PyTorch or MLX array of any floating type, on any device, shaped `[vocab]`,
    `[rows, vocab]` or `[1, rows, vocab]`. The attributes may be set on the class or in the
    constructor, which need not call this one.
    """

    can: Collection[str] = ()
    """Any of `blocks`, `all_logits`, `logprobs`, `invariant`, `reopen` and `stateless`, and of
    `slots`, `ragged`, `rollback` and `drafts`.

    With `reopen`, the class may be constructed again in the same process, for another checkpoint.
    The methods imply the other words.
    """

    name: str
    """For the report. By default, the name of the class."""

    vocab: int
    """By default, `vocab_size` of config.json."""

    max_context: int
    """By default, `max_position_embeddings` of config.json."""

    reused: int
    """With `stateless`, optionally: how many tokens the latest feed took from a prefix cache."""

    def __init__(self, folder: Path) -> None:  # noqa: B027
        """Load the checkpoint in `folder`. A call of `reset` follows."""

    @abstractmethod
    def reset(self) -> None:
        """Start a new sequence, as the engine does between two requests."""

    @abstractmethod
    def feed(self, tokens: list[int]) -> object:
        """Append the tokens as one block and return the logits of each.

        Without `all_logits` the last row will do. Without `blocks`, only the first feed of a
        sequence has more than one token.
        """

    def feed_last(self, tokens: list[int]) -> object:
        """Like `feed`, when no row but the last is wanted. For an engine with a shorter path."""
        return self.feed(tokens)

    def save(self, folder: Path) -> None:
        """Write the whole state into `folder`, which is empty, and change nothing."""
        raise NotImplementedError

    def restore(self, folder: Path) -> None:
        """Replace the state by what `save` wrote, perhaps in another process."""
        raise NotImplementedError

    def prompt(self, tokens: list[int]) -> tuple[object, int]:
        """Replace the sequence by a whole prompt, through the engine's own prefix cache.

        Returns the last logits, and how many tokens came from that cache.
        """
        raise NotImplementedError

    def reserve(self, slots: int, max_reject: int) -> tuple[int, int]:
        """With `slots` or `rollback`: size the buffers, before any other call.

        The arguments are the most that the check will use. Returns what is granted, or less.
        """
        return slots, max_reject

    def select(self, slot: int) -> None:
        """With `slots`: later calls concern this sequence. It is 0 at first."""
        raise NotImplementedError

    def feed_batch(self, entries: list[BatchEntry]) -> Sequence[object]:
        """With `slots`: feed several sequences in one pass, and return the logits of each entry.

        Without `ragged`, every entry has one token.
        """
        raise NotImplementedError

    def rollback(self, count: int) -> None:
        """With `rollback`: take back the last tokens of the sequence's latest feed."""
        raise NotImplementedError

    def draft(self, lead: int) -> tuple[Sequence[int], Sequence[float], object]:
        """With `drafts`: the greedy draft after `lead`, which is not fed. No state may change.

        Returns the guesses, their confidence after the sigmoid, and a row of logits for each.
        """
        raise NotImplementedError

    def generate(self, tokens: list[int], count: int, ids: list[int] | None) -> Generated:
        """With `stateless`: answer a prompt with `count` greedy tokens, in a sequence of its own.

        `ids` are as in `name_logits`. Several threads may call this at once.
        """
        raise NotImplementedError

    def name_logits(self, ids: list[int] | None) -> None:
        """With `stateless`: from now on a row has only the logits of these ids, or else all."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """With `reopen`: free what dropping this object does not, before the next one is made."""

    def memory(self) -> tuple[int, int]:
        """The bytes of GPU memory in use now, and at the peak."""
        raise NotImplementedError


def abilities(engine: Engine) -> list[str]:
    """The protocol's `can`: the words that the engine declares and those that its methods imply."""

    def has(method: str) -> bool:
        return getattr(type(engine), method) is not getattr(Engine, method)

    if isinstance(engine.can, str):
        raise ValueError(f"can must be a list of words, not the string {engine.can!r}")
    if has("save") != has("restore"):
        raise ValueError("snapshots need both save and restore")
    implied = {"snapshots": has("save"), "prompt": has("prompt"), "memory": has("memory")}
    # A class without that word may have methods of these names for its own ends.
    stateless = "stateless" in engine.can
    implied["generate"] = stateless and has("generate")
    implied["named_logits"] = stateless and has("name_logits")
    words = (*DECLARED_WORDS, *METHODS_OF_WORDS)
    for word in engine.can:
        if not implied.get(word, all(map(has, METHODS_OF_WORDS.get(word, ())))):
            raise ValueError(f"can has {word!r}, but the class lacks the methods for it")
        if word not in implied and word not in words:
            raise ValueError(f"can has {word!r}, which is none of {', '.join(words)}")
    if "ragged" in engine.can and "slots" not in engine.can:
        raise ValueError("can has 'ragged', which needs 'slots'")
    declared = [word for word in words if word in engine.can]
    return declared + [word for word, present in implied.items() if present]
