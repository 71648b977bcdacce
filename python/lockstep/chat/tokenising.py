"""Tokenises a text in pieces, and remembers them, so that a later turn costs only its new text."""

import hashlib
import re
import threading
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterator

PIECE_CHARACTERS = 1 << 14
MOST_TOKENS_KEPT = 1 << 23
# What an entry takes besides its tokens, counted in tokens.
ENTRY_TOKENS = 64
# Where a tokenizer is likely to part a text anyway: after a letter, and before a digit, a line's
# end, the space of another word or a Chinese full stop.
BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])(?=[0-9\n\u3002\uff0c]| [^\W\d_])")

# Tokenising takes over a hundred times the memory of its text. A long piece has a turn of its own,
# so that short ones never wait for it.
_SHORT_TURNS = threading.Semaphore(2)
_LONG_TURN = threading.Semaphore(1)


class PiecewiseEncoder:
    """Gives the tokens that `encode` gives. Any threads may use it."""

    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode
        self._kept: OrderedDict[bytes, array[int]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def __call__(self, text: str) -> list[int]:
        tokens: list[int] = []
        for piece in self._pieces(text):
            tokens += self._tokens_of(piece)
        return tokens

    def _pieces(self, text: str) -> Iterator[str]:
        start = at = 0
        while found := BETWEEN_WORDS.search(text, at + PIECE_CHARACTERS):
            at = found.start()
            before, after = text[at - 64 : at], text[at : at + 64]
            if self._tokens_of(before) + self._tokens_of(after) == self._tokens_of(before + after):
                yield text[start:at]
                start = at
        yield text[start:]

    def _tokens_of(self, piece: str) -> "array[int]":
        key = hashlib.sha256(piece.encode()).digest()
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        with _SHORT_TURNS if len(piece) < 4 * PIECE_CHARACTERS else _LONG_TURN:
            tokens = array("i", self._encode(piece))
        with self._lock:
            if len(tokens) < MOST_TOKENS_KEPT // 4 and self._kept.setdefault(key, tokens) is tokens:
                self._size += len(tokens) + ENTRY_TOKENS
            while self._size > MOST_TOKENS_KEPT:
                self._size -= len(self._kept.popitem(last=False)[1]) + ENTRY_TOKENS
        return tokens
