"""The NumPy engine, changed in honest ways and in wrong ones: `peer_variants.py NAME`."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "testdata/peer"))
import numpy_engine as peer
from numpy_engine import Engine, Numerics, Server


def around(method, change, owner=Engine):
    """Replaces a method by change(self, the original bound to self, *its arguments)."""

    def apply():
        original = getattr(owner, method)
        setattr(owner, method, lambda self, *a: change(self, original.__get__(self), *a))

    return apply


def rewrite(*pairs):
    """Edits the engine's source, as its author might have."""

    def apply():
        global Engine, Server
        source = Path(peer.__file__).read_text()
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            assert old in source, old
            source = source.replace(old, new)
        exec(source, vars(peer))
        Engine, Server = peer.Engine, peer.Server

    return apply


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
    around("answer", answer, Server)()


def logprobs():
    def feed(self, original, *arguments):
        rows = self.bf(original(*arguments))
        return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)

    offers("blocks", "all_logits", "logprobs")()
    around("feed", feed, Engine)()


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


HONEST = {
    "restore-reorders": reorder_after_restore,
    "published": lambda: None,
    "float": rewrite("Numerics(numerics)", 'Numerics("float")'),
    "bf16-shares-in-blocks": rewrite(
        "total = (shares[", "total = ((self.bf(shares) if count > 1 else shares)["
    ),
    "no-quantisers": around("quantise", lambda self, original, kind, x: x, Numerics),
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
    "chatty": around("answer", chatter, Server),
}


def turned(which, change):
    def positions(self, original, layer, what, at):
        return original(layer, what, change(self, at) if what in which else at)

    return around("rotation_positions", positions)


def forgets(prefix):
    def load(self, original, state):
        now = self.state()
        stale = {k: np.resize(now[k], v.shape) for k, v in state.items() if k.startswith(prefix)}
        original(state | stale)

    return around("load_state", load)


def commit_first(self, original, layer, positions, rows):
    self.commit_window(layer, positions, rows)
    return original(layer, positions, rows)


def halve_pair(self, original, *arguments):
    rows = original(*arguments)
    self.open_groups = {n: group * 0 for n, group in self.open_groups.items()}
    return rows


def lose_row(self, original, layer, first, rows, keys):
    original(layer, first, rows, keys)
    past = int(os.environ["DSV41_EP_PREALLOC_TOKENS"]) // 2
    if first <= past < first + len(rows):
        self.rows[layer][past] = self.keys[layer][past] = 0


def keep_history(self, original):
    history = getattr(self, "history", None)
    original()
    self.history = self.history if history is None else history


# Each with the suite of the probe that must fail.
WRONG = {
    "reset-keeps-history": ("engram", around("reset", keep_history)),
    "ring-commit-first": ("window", around("window_context", commit_first)),
    "window-short": ("window", rewrite("age < self.window)", "age < self.window - 1)")),
    "window-before-start": ("window", rewrite("(rows >= 0) & ", "")),
    "future-rows": (
        "rows",
        rewrite("(positions + 1) //", "(positions * 0 + positions[-1] + 1) //"),
    ),
    "row-late": ("rows", rewrite("(positions + 1) //", "positions //")),
    "open-group-dropped": ("rows", around("feed", halve_pair)),
    "rope-row-number": ("rows", turned({"compressed"}, lambda self, at: at // 2)),
    "row-turned-by-its-end": ("rows", turned({"compressed"}, lambda self, at: at + 1)),
    "pool-without-gates": ("rows", rewrite("groups[:, :, 1], 1)", "groups[:, :, 1] * 0, 1)")),
    "snapshot-lacks-ring": ("window", forgets("window")),
    "snapshot-lacks-rows": ("rows", forgets("rows")),
    "snapshot-lacks-open-group": ("rows", forgets("open")),
    "snapshot-lacks-keys": ("picks", forgets("keys")),
    "snapshot-lacks-history": ("engram", forgets("history")),
    "engram-border": ("engram", rewrite("extended[len(tokens) :]", "self.history")),
    "engram-raw-ids": ("engram", rewrite("self.classes[extended]", "extended")),
    "engram-gate-sign": ("engram", rewrite("1e-6)), t))", "1e-6)), 1))")),
    "route-scale-twice": ("routing", rewrite('scaling_factor"]', 'scaling_factor"] ** 2')),
    "route-without-bias": ("routing", rewrite(' + self.weights[f"{name}.bias"]', "")),
    "route-bias-in-weights": (
        "routing",
        rewrite(
            "along_axis(scores, chosen", 'along_axis(scores + self.weights[f"{name}.bias"], chosen'
        ),
    ),
    "no-clamp": ("routing", rewrite('self.config["swiglu_limit"]', "0")),
    "mix-transposed": ("mixing", rewrite("matrix.transpose(0, 2, 1)", "matrix")),
    "mix-without-2": ("mixing", rewrite("2 * sigmoid(z", "sigmoid(z")),
    "read-with-own-weights": (
        "mixing",
        rewrite(
            '_norm", h, reading)', '_norm", h, self.mixing(f"layers.{layer}.hc_{part}", h)[0])'
        ),
    ),
    "rope-one-table": ("rope", rewrite("config, ratio > 0)", "config, True)")),
    "rope-query-late": ("rope", turned({"query"}, lambda self, at: at + 1)),
    "rope-no-way-back": ("rope", rewrite('-angles if what == "output" else angles', "angles")),
    "rope-window-offset": ("rope", turned({"window"}, lambda self, at: at - self.position)),
    "rope-index-query": ("rope", turned({"index_query"}, lambda self, at: at - self.position)),
    "rope-index-key": ("rope", turned({"index_key"}, lambda self, at: at + 1)),
    "no-sink": ("attention", rewrite(" + np.exp(sink - peak)", "")),
    "attention-scale": ("attention", rewrite("width**-0.5", "(2 * width) ** -0.5 * 3")),
    "sink-twice-beside-picks": (
        "attention",
        rewrite(" + np.exp(sink - peak)", " + np.exp(sink - peak) * (1 if picks is None else 2)"),
    ),
    "key-from-rotated-row": ("picks", rewrite('.wk", latent)', '.wk", rows)')),
    "key-without-norm": ("picks", rewrite('self.norm(f"{name}.k_norm", ', "(")),
    "engram-gate-without-root": ("engram", rewrite("np.sqrt(np.maximum(np.abs(t), 1e-6))", "t")),
    "one-sinkhorn-round": ("mixing", rewrite('self.config["hc_sinkhorn_iters"] - 1', "0")),
    "one-pick-less": ("picks", rewrite('["index_topk"], scores', '["index_topk"] - 1, scores')),
    "no-relu": ("picks", rewrite("np.maximum(dots, 0)", "dots")),
    "unsigned-heads": (
        "picks",
        rewrite("weights[:, :, None]).sum", "abs(weights)[:, :, None]).sum"),
    ),
    "first-kv-source": ("picks", rewrite("max(n for n in self.kv", "min(n for n in self.kv")),
    "candidates-ignored": ("candidates", rewrite('elif "candidates" in shared', "elif False")),
    "newest-block-not-kept": ("candidates", rewrite("// size] = np.inf", "// size] += 0")),
    "ratio2-capacity": ("capacity", around("store_compressed", lose_row)),
}


def at_feed(action):
    def answer(self, original, request):
        if request["op"] != "feed":
            return original(request)
        print("its last words", file=sys.stderr, flush=True)
        return action(original, request)

    return around("answer", answer, Server)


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
    HONEST[name]() if name in HONEST else (WRONG | BROKEN | STALE)[name][1]()
    Server(Engine, "published").run()
