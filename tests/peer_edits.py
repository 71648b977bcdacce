"""Two ways to change the NumPy engine. Each returns a function that makes the change."""

import sys
from pathlib import Path

PEER = Path(__file__).resolve().parent.parent / "testdata/peer"
sys.path.insert(0, str(PEER))
import numpy_engine as peer  # noqa: E402


def around(method, change, owner="Engine"):
    """Replaces a method by change(self, the original bound to self, *its arguments)."""

    def apply():
        original = getattr(getattr(peer, owner), method)
        setattr(
            getattr(peer, owner), method, lambda self, *a: change(self, original.__get__(self), *a)
        )

    return apply


def rewrite(*pairs):
    """Edits the engine's source, as its author might have. It undoes any earlier change."""

    def apply():
        source = Path(peer.__file__).read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in source, old
            source = source.replace(old, new)
        exec(source, vars(peer))

    return apply
