"""The bytes that each token stands for. The vendor's tokenizer only encodes."""

import json

# A byte-level tokenizer spells these bytes as themselves, and the others from U+0100 on.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in PRINTABLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


class Vocabulary:
    def __init__(self, tokenizer_json: str) -> None:
        tokenizer = json.loads(tokenizer_json)
        added = tokenizer.get("added_tokens") or []
        self._spellings = {token: text for text, token in tokenizer["model"]["vocab"].items()}
        self._added = {entry["id"]: entry["content"].encode() for entry in added}
        self.special = {entry["id"] for entry in added if entry.get("special")}

    def bytes_of(self, token: int) -> bytes:
        """Empty for an id that the model has and the tokenizer lacks."""
        if token in self._added:
            return bytes(self._added[token])
        return bytes(BYTE_OF.get(letter, ord("?")) for letter in self._spellings.get(token, ""))
