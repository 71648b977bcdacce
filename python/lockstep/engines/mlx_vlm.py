"""Checks mlx-vlm's DeepSeek V4.1.

Snapshots are the files of mlx-vlm's disk cache, and prompts go through its automatic prefix cache.
"""

import argparse
import os
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

from .. import Engine, serve
from ..engine import BatchEntry
from .installation import importing

with importing("mlx-vlm's DeepSeek V4.1", "mlx-vlm 'mlx[cpu]'"):
    import mlx.core as mx
    import mlx_vlm
    import mlx_vlm.models.deepseek_v41
    from mlx_vlm import apc
    from mlx_vlm.models.cache import make_prompt_cache

    from .mlx_vlm_slots import Cache, Slots

# The disk cache files an entry under a hash and a list of tokens, which may not be empty. A
# snapshot's folder holds only one entry, so any will do.
SNAPSHOT_HASH = 0
SNAPSHOT_TOKENS = (0,)


@cache
def supply_cpu_gather_mm() -> None:
    """Lets MLX's gather_mm take bfloat16 on a CPU, where it takes only float32.

    mlx-vlm's loader always unpacks the routed experts to bfloat16. As on a GPU, the products are
    summed in float32 and the sum is rounded once, to the type of the operands.
    """
    in_float32 = mx.gather_mm

    def gather_mm(a: mx.array, b: mx.array, /, *indices: object, **options: object) -> mx.array:
        sums = in_float32(a.astype(mx.float32), b.astype(mx.float32), *indices, **options)
        return sums.astype(mx.result_type(a, b))

    mx.gather_mm = gather_mm
    print(
        "lockstep: MLX has no bfloat16 gather_mm on a CPU, so the adapter supplies one that sums "
        "in float32 and rounds to bfloat16; no tensor or setting is changed",
        file=sys.stderr,
    )


class MlxVlm(Engine):
    name = f"mlx-vlm {mlx_vlm.__version__}"
    # Its drafter drops the confidence head, so it cannot give the protocol's drafts.
    can = ("blocks", "all_logits", "reopen", "slots", "ragged", "rollback")

    def __init__(self, folder: Path) -> None:
        self.model, _ = mlx_vlm.load(str(folder), strict=True)
        if mx.default_device() == mx.cpu:
            supply_cpu_gather_mm()
        # As mlx-vlm's server sets it up, but in the folder that the harness provides.
        store = os.environ.get("DSV41_PREFIX_CACHE_DIR")
        manager = apc.from_env(
            model_namespace=apc.apc_disk_namespace(str(folder)),
            overrides={"enabled": True, "disk_enabled": bool(store), "disk_path": store},
        )
        self.prefix_cache = apc.APCCoordinator(manager, self.model.language_model)
        self.slots = Slots(self.model)
        self.slot = 0

    @property
    def cache(self) -> Cache:
        return self.slots.cache(self.slot)

    @cache.setter
    def cache(self, cache: Cache) -> None:
        self.slots.replace(self.slot, cache)

    def reserve(self, slots: int, max_reject: int) -> tuple[int, int]:
        self.slots.max_reject = max_reject
        return slots, max_reject

    def select(self, slot: int) -> None:
        self.slot = slot

    def reset(self) -> None:
        self.cache = make_prompt_cache(self.model.language_model)

    def feed(self, tokens: list[int]) -> mx.array:
        return self.slots.feed([BatchEntry(self.slot, tokens, every_row=True)], batched=False)[0]

    def feed_last(self, tokens: list[int]) -> mx.array:
        return self.slots.feed([BatchEntry(self.slot, tokens, every_row=False)], batched=False)[0]

    def feed_batch(self, entries: list[BatchEntry]) -> list[mx.array]:
        return self.slots.feed(entries, batched=True)

    def rollback(self, count: int) -> None:
        self.slots.rollback(self.slot, count)

    def save(self, folder: Path) -> None:
        with closing(apc.DiskBlockStore(folder)) as store:
            if not store.save_exact_cache(
                SNAPSHOT_HASH, SNAPSHOT_TOKENS, 0, self.cache, synchronous=True
            ):
                raise OSError(f"mlx-vlm could not write its cache to {folder}")

    def restore(self, folder: Path) -> None:
        with closing(apc.DiskBlockStore(folder)) as store:
            entry = store.load_exact_cache(SNAPSHOT_HASH)
        if entry is None:
            raise OSError(f"mlx-vlm could not read its cache from {folder}")
        _, _, self.cache = entry

    def prompt(self, tokens: list[int]) -> tuple[object, int]:
        """Makes the calls that `stream_generate` makes, which itself hides the cache on a hit."""
        hit = self.prefix_cache.lookup(
            tokens,
            extra_hash=0,
            safe_lookup_min=0,
            suffix_is_text_only=lambda _: True,
            prefix_has_media=lambda _: False,
        )
        self.reset()
        reused = 0
        if hit is not None:
            reused = hit["prefix_len"]
            self.cache = self.prefix_cache.materialize_single(hit, min_capacity_tokens=len(tokens))
        position = reused
        for anchor in self.prefix_cache.checkpoint_lengths(tokens, media_token_ids=set()):
            if anchor > position:
                self.feed_last(tokens[position:anchor])
                self.prefix_cache.store_checkpoint(tokens[:anchor], self.cache)
                position = anchor
        if self.prefix_cache.manager.disk is not None:
            self.prefix_cache.manager.disk.flush()  # The process may be ended after any reply.
        return self.feed_last(tokens[position:])[-1], reused


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    serve(MlxVlm)
