"""Checks mlx-lm's DeepSeek V4.1. Snapshots are its prompt cache files."""

import argparse
from pathlib import Path

from .. import Engine, serve
from .installation import importing

with importing("mlx-lm's DeepSeek V4.1", "'mlx-lm>=0.32.2' 'mlx[cpu]'"):
    import mlx.core as mx
    import mlx_lm
    import mlx_lm.models.deepseek_v41
    from mlx_lm.models.cache import load_prompt_cache, make_prompt_cache, save_prompt_cache
    from mlx_lm.utils import load_model


class MlxLm(Engine):
    name = f"mlx-lm {mlx_lm.__version__}"
    # Its cache for this model can be neither merged nor trimmed, and it drops the draft head.
    can = ("blocks", "all_logits", "reopen")

    def __init__(self, folder: Path) -> None:
        self.model, _ = load_model(folder, strict=True)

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
    parser.add_argument("--no-snapshots", action="store_true", help="never save or restore a state")
    serve(MlxLm if parser.parse_args().no_snapshots else MlxLmWithSnapshots)
