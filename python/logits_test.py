"""The arrays that an engine may return. A framework that is not installed is skipped."""

import numpy as np
import pytest
from lockstep.logits import logit_rows

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4) / 4  # Exact in bfloat16.


class GpuTensor:
    """Refuses `numpy()` as PyTorch does, until it is detached, on the host and widened."""

    def __init__(self, values, obstacles=frozenset({"grad", "gpu", "bfloat16"})):
        self.values, self.obstacles, self.shape = values, obstacles, values.shape

    def __getitem__(self, index):
        return GpuTensor(self.values[index], self.obstacles)

    def detach(self):
        return GpuTensor(self.values, self.obstacles - {"grad"})

    def cpu(self):
        return GpuTensor(self.values, self.obstacles - {"gpu"})

    def float(self):
        return GpuTensor(self.values, self.obstacles - {"bfloat16"})

    def numpy(self):
        assert not self.obstacles
        return self.values


def in_torch(values):
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.tensor(values, dtype=torch.bfloat16, device=device, requires_grad=True)


def in_mlx(values):
    mx = pytest.importorskip("mlx.core")
    return mx.array(values).astype(mx.bfloat16)


@pytest.mark.parametrize("make", [np.float16, np.asfortranarray, GpuTensor, in_torch, in_mlx])
@pytest.mark.parametrize(
    ("given", "every_row"),
    [
        (VALUES, True),
        (VALUES[None], True),
        (VALUES, False),
        (VALUES[None], False),
        (VALUES[-1], False),
        (VALUES[-1:], False),
        (VALUES[None, -1:], False),
    ],
)
def test_arrays_become_float32_rows(make, given, every_row):
    rows = logit_rows(make(given), fed=3, vocab=4, every_row=every_row)
    assert rows.dtype == np.float32
    assert rows.flags.c_contiguous
    assert np.array_equal(rows, VALUES if every_row else VALUES[-1:])


@pytest.mark.parametrize("every_row", [True, False])
@pytest.mark.parametrize("shape", [(), (12,), (4, 3), (2, 4), (3, 5), (2, 3, 4), (1, 1, 3, 4)])
def test_a_wrong_shape_is_named(shape, every_row):
    with pytest.raises(ValueError, match=r"of 3 tokens have shape .*, not .*\[3, 4\]"):
        logit_rows(np.zeros(shape), fed=3, vocab=4, every_row=every_row)


def test_one_row_is_not_every_row():
    with pytest.raises(ValueError, match=r"shape \[1, 4\], not \[3, 4\]"):
        logit_rows(VALUES[-1:], fed=3, vocab=4, every_row=True)


def test_a_forgotten_return_is_named():
    with pytest.raises(TypeError, match="NoneType, not an array"):
        logit_rows(None, fed=3, vocab=4, every_row=False)


def test_nan_is_passed_on():
    assert np.isnan(logit_rows(np.full(4, np.nan), fed=1, vocab=4, every_row=True)).all()
