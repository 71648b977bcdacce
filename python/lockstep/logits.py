"""Turns what an engine returns into the protocol's float32 rows, importing no framework."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def logit_rows(logits: Any, *, fed: int, vocab: int, every_row: bool) -> NDArray[np.float32]:
    """The rows of all `fed` tokens, or of the last. NaN passes, for the harness to find."""
    if not hasattr(logits, "shape"):
        raise TypeError(f"the logits are a {type(logits).__name__}, not an array")
    shape = tuple(logits.shape)
    counts = {fed} if every_row else {1, fed}
    padded = (1,) * (3 - len(shape)) + shape
    if padded not in [(1, count, vocab) for count in counts]:
        wanted = " or ".join(f"[{count}, {vocab}]" for count in sorted(counts))
        raise ValueError(f"the logits of {fed} tokens have shape {list(shape)}, not {wanted}")
    if not every_row and len(shape) > 1:
        logits = logits[..., -1, :]  # Before the copy: the other rows may take gigabytes.
    return np.ascontiguousarray(_on_host(logits), dtype="<f4").reshape(-1, vocab)


def _on_host(array: Any) -> Any:
    """NumPy has no bfloat16, so each framework widens its own arrays."""
    if hasattr(array, "detach"):  # PyTorch
        return array.detach().cpu().float().numpy()
    mlx = sys.modules.get("mlx.core")
    if mlx is not None and isinstance(array, mlx.array):
        widened = array.astype(mlx.float32)
        mlx.eval(widened)  # A failure must be raised here, not inside NumPy's buffer request.
        return widened
    return array
