"""MLX 0.32.5 on a Linux CPU: a matmul of rank 4 is wrong past the first 2**27 values of its result.

The same product at rank 2 or 3 is right. mlx-lm's DeepSeek V4.1 scores its index keys so, and then
picks wrong rows in a block of 12,289 tokens. No weights are needed, and about 2 GB of memory:

    pip install "mlx[cpu]==0.32.5" numpy && python mlx_matmul.py    # 86 wrong rows, from 10914 on
"""

import mlx.core as mx
import numpy as np

random = np.random.default_rng(0)
# Small whole numbers, so that every sum is exact.
queries = random.integers(-3, 4, (1, 5500, 2, 32)).astype(np.float32)
keys = random.integers(-3, 4, (1, 1, 32, 12298)).astype(np.float32)
got = np.array(mx.array(queries) @ mx.array(keys)).reshape(11000, -1)
wrong = np.flatnonzero((got != queries.reshape(11000, -1) @ keys[0, 0]).any(axis=1))
print(f"{len(wrong)} wrong rows, from {wrong[0]} on" if len(wrong) else "all rows are right")
