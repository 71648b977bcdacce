"""The NumPy engine with slots, as its authors might get it wrong: `slot_variants.py NAME`.

It is served through the Python adapter, so that this is tested too.
"""

import shlex
import sys

import lockstep
import numpy as np
from lockstep.session import has_draft_head
from numpy_draft import DraftEngine
from numpy_engine import Engine, sigmoid
from numpy_slots import sibling
from peer_edits import PEER


class Honest(lockstep.Engine):
    can = ("blocks", "all_logits", "reopen", "slots", "ragged", "rollback", "drafts")
    numerics = "published"
    drafter = DraftEngine

    def __init__(self, folder):
        self.first = (self.drafter if has_draft_head(folder) else Engine)(folder, self.numerics)

    def reserve(self, slots, max_reject):
        self.slots = [sibling(self.first) for _ in range(slots)]
        self.latest = {}
        return slots, max_reject

    def select(self, slot):
        self.slot, self.engine = slot, self.slots[slot]

    def reset(self):
        self.engine.reset()

    def feed(self, tokens):
        before = {name: np.copy(piece) for name, piece in self.engine.state().items()}
        self.latest[self.slot] = before, tokens
        return self.engine.feed(tokens)

    def feed_batch(self, entries):
        return [self.select(slot) or self.feed(tokens) for slot, tokens, _ in entries]

    def rollback(self, count):
        before, tokens = self.latest[self.slot]
        self.engine.load_state(before)
        self.engine.feed(tokens[:-count], "none")

    def draft(self, lead):
        draft = self.engine.draft(lead)
        return draft.ids[1:], sigmoid(draft.confidence), draft.logits


class Float(Honest):
    numerics = "float"


class Modest(Float):
    can = ("blocks", "all_logits", "slots", "rollback")

    def reserve(self, slots, max_reject):
        return super().reserve(min(slots, 3), min(max_reject, 2))


class NeighboursContext(Honest):
    def draft(self, lead):
        own, self.engine.context = self.engine.context, self.slots[0].context
        try:
            return super().draft(lead)
        finally:
            self.engine.context = own


class RejectedContext(Honest):
    def rollback(self, count):
        context = self.engine.context
        super().rollback(count)
        self.engine.context = context


class RawConfidence(Honest):
    def draft(self, lead):
        draft = self.engine.draft(lead)
        return draft.ids[1:], draft.confidence, draft.logits


def edited(*pairs):
    """With the draft head's source edited."""
    source = (PEER / "numpy_draft.py").read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new)
    names = {"__name__": "numpy_draft"}
    exec(source, names)
    return type("Edited", (Honest,), {"drafter": names["DraftEngine"]})


ALL_ROWS = "np.ones((len(x), len(rows)), bool)"
HONEST = {"published": Honest, "float": Float, "modest": Modest}
# Each has what makes it, and words of its diagnosis.
WRONG_DRAFTS = {
    "short-context": (
        ("axis=1)[:, -self.window :]", "axis=1)[:, 1 - self.window :]"),
        "lacks its oldest context row",
    ),
    "causal-places": (
        (ALL_ROWS, "np.tri(len(x), len(rows), len(rows) - len(x), bool)"),
        "do not see each other",
    ),
    "wrong-noise-token": (
        ('["dspark_noise_token_id"]', '["engram_pad_token_id"]'),
        "noise token|experts",
    ),
    "places-one-early": (
        ("self.position + np.arange", "self.position - 1 + np.arange"),
        "wrong angles to each other",
    ),
    "places-at-one-position": (
        ("self.position + np.arange", "self.position + 0 * np.arange"),
        "places are rotated",
    ),
    "yarn-in-stages": (("compressed=False", "compressed=True"), "rotated"),
    "first-copy-for-mean": (("h.sum(1) / h.shape[1]", "h[:, 0]"), "mean of the copies"),
    "targets-too-late": (("{n}.hc_attn", "{n}.hc_ffn"), "enter each target layer"),
    "targets-reversed": (
        ("concatenate(self.means,", "concatenate(self.means[::-1],"),
        "enter each target layer",
    ),
    "no-main-norm": (('x = self.norm(f"{name}.main_norm", ', "x = ("), "context rows"),
    "text-models-top-k": (("if layer in self.stages", "if False"), "experts, their routing"),
    "mean-for-reading": (("reading[:, :, None] * h", "h / 2"), "reading of the stream"),
    "markov-of-the-lead": (("table[ids[-1]]", "table[lead]"), "Markov term"),
    "normed-confidence": (
        ("concatenate([u,", 'concatenate([self.norm(f"{name}.norm", u),'),
        "confidence is wrong",
    ),
    "confidence-of-own-guess": (("table[ids[:-1]]", "table[ids[1:]]"), "confidence is wrong"),
    "raw-confidence": (RawConfidence, "not been through the sigmoid"),
    "rejected-context": (RejectedContext, "after a rollback, .*context row"),
    "neighbours-context": (NeighboursContext, "context row"),
}


def slot_variant(name):
    path = f"PYTHONPATH={PEER}:{PEER.parent.parent / 'python'}"
    return shlex.join(["env", path, sys.executable, "-B", __file__, name])


if __name__ == "__main__":
    variant = HONEST.get(sys.argv[1]) or WRONG_DRAFTS[sys.argv[1]][0]
    lockstep.serve(edited(*variant) if isinstance(variant, tuple) else variant)
