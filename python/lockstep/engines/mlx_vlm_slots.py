"""Several sequences in mlx-vlm, through its batch cache and its speculative transactions."""

from typing import Any

import mlx.core as mx
from mlx_vlm.models.cache import make_prompt_cache

from ..engine import BatchEntry

Cache = list[Any]
PADDING_TOKEN = 0


class Slots:
    """As in mlx-vlm's server, sequences stay in their batch cache until its members change."""

    def __init__(self, model: Any) -> None:
        self.max_reject = 0
        self._model = model
        self._alone: dict[int, Cache] = {}
        self._members: list[int] = []
        self._together: Cache = []
        # The latest verification stays open until its counts are known, in the order of its rows.
        self._transaction: Any = None
        self._kept: dict[int, int] = {}

    def cache(self, slot: int) -> Cache:
        self._commit()
        if slot in self._members:
            self._part()
        if slot not in self._alone:
            self._alone[slot] = make_prompt_cache(self._model.language_model)
        return self._alone[slot]

    def replace(self, slot: int, cache: Cache) -> None:
        self.cache(slot)
        self._alone[slot] = cache

    def feed(self, entries: list[BatchEntry], *, batched: bool) -> list[mx.array]:
        """mlx-vlm takes back only what went through its verifier, which goes token by token.

        So that gets the end of each block that may be cut short, and an ordinary pass the rest.
        """
        heads, tails = {}, {}
        for slot, tokens, every_row in entries:
            verified = self.max_reject > 0 and every_row and len(tokens) > 1
            cut = max(len(tokens) - self.max_reject - 1, 0) if verified else len(tokens)
            heads[slot], tails[slot] = tokens[:cut], tokens[cut:]
        passes = [
            self._run(heads, batched=batched, verify=False),
            self._run(tails, batched=batched, verify=True),
        ]
        return [mx.concatenate([rows[slot] for rows in passes if slot in rows]) for slot in heads]

    def rollback(self, slot: int, count: int) -> None:
        self._kept[slot] -= count

    def _run(
        self, blocks: dict[int, list[int]], *, batched: bool, verify: bool
    ) -> dict[int, mx.array]:
        """One pass over the blocks that are not empty. Shorter ones are padded on the right."""
        lengths = {slot: len(tokens) for slot, tokens in blocks.items() if tokens}
        if not lengths:
            return {}
        cache = self._join(list(lengths)) if batched else self.cache(*lengths)
        width = max(lengths.values())
        padding = {slot: width - length for slot, length in lengths.items()}
        tokens = mx.array([blocks[slot] + [PADDING_TOKEN] * padding[slot] for slot in lengths])
        if any(padding.values()):
            for entry in cache:
                entry.prepare(lengths=list(lengths.values()), right_padding=list(padding.values()))
        if verify:
            output = self._model.language_model(tokens, cache=cache, speculative_verify=True)
            self._transaction, self._kept = output.gdn_states, dict(lengths)
        else:
            output = self._model(tokens, cache=cache)
        # MLX is lazy, and the logits do not depend on all of the cache.
        mx.eval(output.logits, [entry.state for entry in cache])
        return {slot: output.logits[i, : lengths[slot]] for i, slot in enumerate(lengths)}

    def _commit(self) -> None:
        """Ends the latest pass: its rejected tokens go, and so does its padding."""
        transaction, self._transaction = self._transaction, None
        if transaction is not None:
            transaction.commit(list(self._kept.values()))
        self._kept = {}
        for entry in self._together:
            entry.finalize()

    def _join(self, slots: list[int]) -> Cache:
        self._commit()
        if slots != self._members:
            self._part()
            caches = [self.cache(slot) for slot in slots]
            self._together = [entries[0].merge(entries) for entries in zip(*caches, strict=True)]
            self._members = slots
            for slot in slots:
                del self._alone[slot]
        return self._together

    def _part(self) -> None:
        for row, slot in enumerate(self._members):
            self._alone[slot] = [entry.extract(row) for entry in self._together]
        self._members, self._together = [], []
