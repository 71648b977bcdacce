"""mlx-lm's DeepSeek V4.1, as released, for `lockstep check --engine`.

The loader, the arithmetic and the cache files are all mlx-lm's. Version 0.32.2 refuses a
checkpoint that has an engram layer, and cannot load the cache files that it saves for this model.
"""

import argparse
from pathlib import Path

import lockstep
import mlx.core as mx
import mlx_lm
from mlx_lm.models.cache import load_prompt_cache, make_prompt_cache, save_prompt_cache
from mlx_lm.utils import load_model


class MlxLm(lockstep.Engine):
    name = f"mlx-lm {mlx_lm.__version__}"
    can = ("blocks", "all_logits")

    def __init__(self, folder: Path) -> None:
        self.model, _ = load_model(folder)

    def reset(self) -> None:
        self.cache = make_prompt_cache(self.model)

    def feed(self, tokens: list[int]) -> object:
        logits = self.model(mx.array([tokens]), cache=self.cache)
        # MLX is lazy, and the logits do not depend on all of the cache.
        mx.eval(logits, [layer.state for layer in self.cache])
        return logits


class MlxLmWithSnapshots(MlxLm):
    def save(self, folder: Path) -> None:
        save_prompt_cache(str(folder / "cache.safetensors"), self.cache)

    def restore(self, folder: Path) -> None:
        self.cache = load_prompt_cache(str(folder / "cache.safetensors"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", action="store_true", help="offer mlx-lm's cache files")
    lockstep.serve(MlxLmWithSnapshots if parser.parse_args().snapshots else MlxLm)
