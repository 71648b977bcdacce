"""The NumPy engine, changed in honest ways and in wrong ones: `peer_variants.py NAME`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from peer_edits import around, peer, rewrite
from peer_faults import WRONG


def offers(*words):
    return rewrite('["blocks", "all_logits", "snapshots"]', json.dumps(words))


def least():
    def answer(self, original, request):
        if request["op"] == "feed":
            assert request["logits"] == "last"
            assert self.engine.position == 0 or len(request["tokens"]) == 1
        assert request["op"] in ("open", "reset", "feed")
        return original(request)

    offers()()
    around("answer", answer, "Server")()


def logprobs():
    def feed(self, original, *arguments):
        rows = self.bf(original(*arguments))
        return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)

    offers("blocks", "all_logits", "logprobs")()
    around("feed", feed)()


def jitter(random):
    def lin(self, original, name, x):
        return original(name, x * (1 + 1e-4 * random.standard_normal(x.shape, np.float32)))

    return around("lin", lin)


def chatter(self, original, request):
    print('not JSON\n{"id": -1}\n[1]', flush=True)
    print("x" * 100_000, file=sys.stderr)
    return original(request)


def reorder_after_restore():
    """The last bits of its logits differ from a restore until the next reset."""

    def flag(value):
        def change(self, original, *arguments):
            original(*arguments)
            self.restored = value

        return change

    def feed(self, original, *arguments):
        rows = original(*arguments)
        return rows * np.float32(1 + 2**-22) if self.restored and rows is not None else rows

    around("reset", flag(False))()
    around("load_state", flag(True))()
    around("feed", feed)()


def in_parts(count, round_sum):
    """Products whose inner dimension is split, with the running sum rounded after each part."""

    def lin(self, original, name, x):
        weight = self.weights[name + ".weight"]
        if name + ".weight" in self.quantised:
            x = self.quantise("Q8", x)
        total = np.float32(0)
        size = -(-x.shape[-1] // count)
        for part in (slice(at, at + size) for at in range(0, x.shape[-1], size)):
            total = round_sum(self, total + round_sum(self, x[..., part] @ weight[:, part].T))
        return self.bf(total)

    return around("lin", lin)


def half(self, x):
    return x.astype(np.float16).astype(np.float32)


def together(*changes):
    return lambda: [change() for change in changes]


# Where real kernels keep bfloat16: the probabilities, the partial results of split attention, the
# router's logits, the sum of the experts, the rotation's table, and sums over ranks.
BF16_KERNELS = rewrite(
    *("shares = np.exp(scores - peak)", "shares = self.bf(np.exp(scores - peak))"),
    "total += shares[:, :, len(window) :] @ picked",
    "total = self.bf(total) + self.bf(shares[:, :, len(window) :] @ picked)",
    'x @ self.weights[f"{name}.weight"].T))',
    'self.bf(x @ self.weights[f"{name}.weight"].T)))',
    "weights[tokens, slots, None])",
    "self.bf(weights[tokens, slots, None]))\n            total = self.bf(total)",
    *(
        "        tail = x.shape",
        "        cos, sin = self.bf(cos), self.bf(sin)\n        tail = x.shape",
    ),
    *(
        'q = self.rotate(layer, "query", q, positions)',
        'q = self.bf(self.rotate(layer, "query", q, positions) * q.shape[-1] ** -0.5)',
    ),
    *("scores * width**-0.5", "scores"),
)
FP16_ATTENTION = rewrite(
    "shares = np.exp(scores - peak)",
    "shares = np.exp(scores - peak).astype(np.float16).astype(np.float32)",
    "return self.bf(total /",
    "return self.bf(total.astype(np.float16) /",
)

HONEST = {
    "bf16-accumulation": together(BF16_KERNELS, in_parts(4, lambda self, x: self.bf(x))),
    "fp16-accumulation": together(FP16_ATTENTION, in_parts(4, half)),
    "split-sums": in_parts(3, lambda self, x: x),
    "unquantised-cache": rewrite(
        *('self.quantise("Q4c", rows), self.quantise("Q4k", keys)', "rows, keys"),
        *('return self.quantise("Q8", self.rotate', "return (self.rotate"),
    ),
    "fp8-cache": rewrite('"Q4c", rows', '"Q8", rows', '("Q4k", ', '("Q8", '),
    "original-revision": rewrite('self.quantise("Q8", heads)', "heads"),
    "restore-reorders": reorder_after_restore,
    "published": lambda: None,
    "float": rewrite("Numerics(numerics)", 'Numerics("float")'),
    "bf16-shares-in-blocks": rewrite(
        "total = (shares[", "total = ((self.bf(shares) if count > 1 else shares)["
    ),
    "no-quantisers": around("quantise", lambda self, original, kind, x: x, "Numerics"),
    "no-input-quantiser": rewrite('self.quantise("Q8", x) if name in self.quantised else x', "x"),
    "reversed-sums": rewrite(
        "else x) @ self.weights[name].T",
        "else x)[..., ::-1].copy() @ self.weights[name].T[::-1].copy()",
    ),
    "jitter": jitter(np.random.default_rng()),
    "seeded-jitter": jitter(np.random.default_rng(0)),
    "ties-go-up": rewrite(
        'top(self.config["index_topk"], scores)',
        'scores.shape[1] - 1 - top(self.config["index_topk"], scores[:, ::-1])',
    ),
    "logprobs": logprobs,
    "least": least,
    "chatty": around("answer", chatter, "Server"),
}


def at_feed(action):
    def answer(self, original, request):
        if request["op"] != "feed":
            return original(request)
        print("its last words", file=sys.stderr, flush=True)
        return action(original, request)

    return around("answer", answer, "Server")


def hang(original, request):
    straggler = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path("pids").write_text(f"{os.getpid()} {straggler.pid}")
    time.sleep(600)


def flood(original, request):
    while True:
        sys.stdout.write("x" * 1_000_000)


def writes(rows):
    def action(original, request):
        reply = original(request)
        np.save(request["out"], rows(np.load(request["out"])))
        return reply

    return at_feed(action)


# Each with what the verdict must say.
BROKEN = {
    "crash": ("it crashed: Killed", at_feed(lambda *_: os.kill(os.getpid(), signal.SIGKILL))),
    "hang": ("it hung", at_feed(hang)),
    "flood": ("floods its output", at_feed(flood)),
    "shape": ("must be floats of shape", writes(lambda rows: rows[:, 1:])),
    "nan": ("its logits hold a NaN", writes(lambda rows: rows * np.nan)),
    "position": ("position is 5", at_feed(lambda original, r: original(r) | {"position": 5})),
    "no-file": ("logits.npy: cannot open", at_feed(lambda _, r: {"position": len(r["tokens"])})),
    "error": ("it refused: ZeroDivisionError", at_feed(lambda *_: 1 / 0)),
}


def one_step_late(rows, last=[]):  # noqa: B006
    last.append(rows)
    return last.pop(0) if len(last) > 1 else rows


def zeros_for(feed, request):
    reply = feed(request)
    np.save(request["out"], 0 * np.load(request["out"]))
    return reply


# What an engine returns that does not wait for its device.
STALE = {
    "stale": ("", writes(one_step_late)),
    "lazy": ("", at_feed(lambda feed, r: zeros_for(feed, r) if len(r["tokens"]) > 1 else feed(r))),
}

if __name__ == "__main__":
    name = sys.argv[1]
    HONEST[name]() if name in HONEST else (WRONG | BROKEN | STALE)[name][-1]()
    peer.Server(peer.Engine, "published").run()
