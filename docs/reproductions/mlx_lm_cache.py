"""mlx-lm 0.32.2: load_prompt_cache cannot read what save_prompt_cache writes for DeepSeek V4.1.

It looks up the name of a cache's class among the globals of models/cache.py, but this model's
LayerCache is defined in models/deepseek_v41.py, and has no from_state. No weights are needed:

    pip install mlx-lm==0.32.2 "mlx[cpu]" && python mlx_lm_cache.py    # KeyError: 'LayerCache'
"""

import tempfile

import mlx.core as mx
from mlx_lm.models.cache import load_prompt_cache, save_prompt_cache
from mlx_lm.models.deepseek_v41 import LayerCache

cache = LayerCache(window_size=128)
cache.update_window(mx.zeros((1, 3, 512)))
with tempfile.TemporaryDirectory() as folder:
    save_prompt_cache(f"{folder}/cache.safetensors", [cache])
    load_prompt_cache(f"{folder}/cache.safetensors")
