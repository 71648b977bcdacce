"""Bugs for the NumPy engine, each with its suite and the words that must name it."""

import os

import numpy as np
from peer_edits import around, rewrite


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


def lose_wrapped_window():
    """As in llama.cpp, a restore moves the window to the start of its ring of 768 cells."""

    def reset(self, original):
        self.ring_start, self.split_at = 0, 0
        original()

    def state(self, original):
        cell = (self.position - self.ring_start) % 768
        wrapped = self.position - self.ring_start > 768 and cell < self.window
        return original() | {"split_at": np.array((self.position - cell) * wrapped)}

    def load(self, original, state):
        original(state)
        self.ring_start, self.split_at = self.position - self.window, int(state["split_at"])

    def feed(self, original, tokens, logits):
        self.split_at *= 640 < len(tokens) < 768
        rows = original(tokens, logits)
        self.split_at = 0
        return rows

    def in_window(self, original, layer, queries, rows):
        return original(layer, queries, rows) & (rows >= self.split_at)

    changes = {"reset": reset, "state": state, "load_state": load, "feed": feed}
    for method, change in (changes | {"in_window": in_window}).items():
        around(method, change)()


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


def loaded(ending, change):
    """Changes, in place, each weight whose name ends so."""

    def construct(self, original, *arguments):
        original(*arguments)
        for name, weight in self.weights.items():
            if name.endswith(ending):
                change(weight)

    return around("__init__", construct)


def scaled(ending):
    return loaded(ending, lambda weight: np.multiply(weight, 1.03, out=weight))


def zeroed(ending, part):
    return loaded(ending, lambda weight: weight[part].fill(0))


def setting(key, value):
    return rewrite(f'self.config["{key}"]', str(value))


def late_layers_on_a_tail(self, original, layer, x, positions, shared):
    """Unless all logits are wanted, late layers see only the last 1,024 tokens."""
    if self.wanted != "all" and layer > self.kv_sources[-1]:
        x = x * (positions > positions[-1] - 1024)[:, None]
    return original(layer, x, positions, shared)


def fixed_tail():
    rewrite("        wanted = {", "        self.wanted = logits\n        wanted = {")()
    around("attention", late_layers_on_a_tail)()


# fmt: off
WRONG = {
    "stream-in-float16": ("stream", "beyond (the range of )?float16", rewrite("ids, None].repeat", "ids, None].astype(np.float16).astype(np.float32).repeat")),
    "norm-epsilon": ("stream", "the epsilon of a norm matters", setting("rms_norm_eps", 1e-6)),
    "logits-3-percent": ("stream", "the head, are 1.03 times too large", scaled("head.weight")),
    "embedding-3-percent": ("mixing", "the embedding is 1.03 times", rewrite("ids, None].repeat(self.config[\"hc_mult\"], axis=1)", "ids, None].repeat(4, axis=1) * 1.03")),
    "mix-without-2": ("mixing", r"writing weights \(post\).* 0.5 times", rewrite("2 * sigmoid(z", "sigmoid(z")),
    "logits-capped": ("stream", "through the final norm and the head", around("feed", lambda self, original, *a: 30 * np.tanh(original(*a) / 30))),
    "gelu": ("routing", "another activation than SiLU", rewrite("sigmoid(gate)", "sigmoid(1.702 * gate)")),
    "route-not-normalised": ("routing", "not divided by their sum", setting("norm_topk_prob", False)),
    "shared-expert-in-layer-33": ("routing", "shared expert's output is zero, in layer 33", zeroed("33.ffn.shared_experts.w2.weight", ...)),
    "bias-lost-in-layer-30": ("routing", "routed experts.* in layer 30|the router", zeroed("30.ffn.gate.bias", ...)),
    "route-scale-twice": ("routing", "routing weights are 1.5 times too large, in every layer", rewrite('scaling_factor"]', 'scaling_factor"] ** 2')),
    "route-without-bias": ("routing", "bias plays no part", rewrite(' + self.weights[f"{name}.bias"]', "")),
    "route-bias-in-weights": ("routing", "bias enters the routing weights", rewrite("along_axis(scores, chosen", 'along_axis(scores + self.weights[f"{name}.bias"], chosen')),
    "route-without-root": ("routing", "without its square root", rewrite("np.sqrt(np.logaddexp", "(np.logaddexp")),
    "route-epsilon": ("routing", "a larger epsilon", rewrite("+ 1e-20", "+ 1e-6")),
    "router-logits-3-percent": ("routing", "router logit is near -9", scaled("gate.weight")),
    "router-bias-3-percent": ("routing", "bias and score differ by 2%", scaled("gate.bias")),
    "experts-3-percent": ("routing", "every expert's output is 1.03", scaled("w2.weight")),
    "no-clamp": ("routing", "clamp .* is missing in every expert", setting("swiglu_limit", 0)),
    "clamp-3-percent": ("routing", "is at 10.3 in place of 10", setting("swiglu_limit", 10.3)),
    "gate-clamped-below": ("routing", "clamped from below", rewrite("np.minimum(gate, limit)", "np.clip(gate, -limit, limit)")),
    "subnormal-weights-flushed": ("routing", "8-bit weights", rewrite("fraction + 8.0 * (exponent > 0)", "(fraction + 8.0) * (exponent > 0)")),
    "values-3-percent": ("attention", "attention's output is 1.03", scaled("kv_norm.weight")),
    "ring-commit-first": ("window", "enters the ring of window rows before it attends|window holds", around("window_context", commit_first)),
    "window-short": ("window", "holds 127 rows in place of 128", rewrite("age < self.window)", "age < self.window - 1)")),
    "window-before-start": ("window", "the window holds", rewrite("(rows >= 0) & ", "")),
    "wrapped-window-lost": ("snapshot", "after a restore, the window has lost .* 768", lose_wrapped_window),
    "snapshot-lacks-ring": ("window", "after a restore, the window", forgets("window")),
    "no-sink": ("attention", "sink is left out", rewrite(" + np.exp(sink - peak)", "")),
    "sinks-3-percent": ("attention", "sink is wrong.* 7.2", scaled("attn_sink")),
    "exp-without-peak": ("attention", "beyond the range of exp", rewrite("peak = np.maximum(scores.max(2, keepdims=True), sink)", "peak = 0 * sink")),
    "future-rows": ("rows", "the compressed rows in view are wrong", rewrite("(positions + 1) //", "(positions * 0 + positions[-1] + 1) //")),
    "row-late": ("rows", "visible one position late", rewrite("(positions + 1) //", "positions //")),
    "open-group-dropped": ("rows", "lacks the first token of its pair", around("feed", halve_pair)),
    "snapshot-lacks-rows": ("rows", "after a restore, .*compressed row", forgets("rows")),
    "snapshot-lacks-open-group": ("rows", "after a restore, .*compressed row", forgets("open")),
    "sink-twice-beside-picks": ("attention", "sink is counted twice", rewrite(" + np.exp(sink - peak)", " + np.exp(sink - peak) * (1 if picks is None else 2)")),
    "scores-3-percent": ("attention", "attention scores of window rows are about 1.03", rewrite("width**-0.5", "1.03 * width**-0.5")),
    "compressed-rows-3-percent": ("rows", "values of compressed rows are 1.0[34]", scaled("compressor.norm.weight")),
    "pool-without-gates": ("rows", "the gates of a pair", rewrite("groups[:, :, 1], 1)", "groups[:, :, 1] * 0, 1)")),
    "pool-gates-3-percent": ("rows", "the gates of a pair", scaled("wgate.weight")),
    "rope-one-table": ("rope", "frequencies of layers with compressed rows", rewrite("config, ratio > 0)", "config, True)")),
    "rope-without-yarn": ("rope", "YaRN is missing", rewrite("if not compressed:", "if True:")),
    "rope-no-way-back": ("rope", "rotated forwards", rewrite('-angles if what == "output" else angles', "angles")),
    "rope-query-late": ("rope", "queries or window rows are rotated", turned({"query"}, lambda self, at: at + 1)),
    "rope-window-offset": ("rope", "window rows are rotated", turned({"window"}, lambda self, at: at - self.position)),
    "rope-row-number": ("rope", "compressed rows are rotated", turned({"compressed"}, lambda self, at: at // 2)),
    "row-turned-by-its-end": ("rope", "compressed rows are rotated", turned({"compressed"}, lambda self, at: at + 1)),
    "engram-border": ("engram", "history of the tokens before a feed", rewrite("extended[len(tokens) :]", "self.history")),
    "reset-keeps-history": ("engram", "at the start of a sequence", around("reset", keep_history)),
    "snapshot-lacks-history": ("engram", "after a restore, engram's history", forgets("history")),
    "engram-raw-ids": ("engram", "engram reads wrong table rows", rewrite("self.classes[extended]", "extended")),
    "engram-gate-sign": ("engram", "loses the sign", rewrite("1e-6)), t))", "1e-6)), 1))")),
    "engram-gate-without-root": ("engram", "takes no square root", rewrite("np.sqrt(np.maximum(np.abs(t), 1e-6))", "t")),
    "engram-gate-3-percent": ("engram", "engram's gate is", scaled("q_weight")),
    "key-from-rotated-row": ("picks", "indexer picks wrong", rewrite('.wk", latent)', '.wk", rows)')),
    "key-without-norm": ("picks", "indexer picks wrong", rewrite('self.norm(f"{name}.k_norm", ', "(")),
    "one-pick-less": ("picks", "indexer picks wrong.* one too few", rewrite('["index_topk"], scores', '["index_topk"] - 1, scores')),
    "no-relu": ("picks", "indexer picks wrong", rewrite("np.maximum(dots, 0)", "dots")),
    "unsigned-heads": ("picks", "indexer picks wrong", rewrite("weights[:, :, None]).sum", "abs(weights)[:, :, None]).sum")),
    "negative-scores-dropped": ("picks", "all index scores are negative", rewrite("picks, 1) > -np.inf", "picks, 1) >= 0")),
    "snapshot-lacks-keys": ("picks", "after a restore, the indexer picks wrong", forgets("keys")),
    "candidates-ignored": ("candidates", "candidate blocks", rewrite('elif "candidates" in shared', "elif False")),
    "newest-block-not-kept": ("candidates", "candidate blocks", rewrite("// size] = np.inf", "// size] += 0")),
    "rope-index-query": ("rope", "index queries or index keys are rotated", turned({"index_query"}, lambda self, at: at - self.position)),
    "rope-index-key": ("rope", "index queries or index keys are rotated", turned({"index_key"}, lambda self, at: at + 1)),
    "mix-transposed": ("mixing", "mixing matrix is transposed", rewrite("matrix.transpose(0, 2, 1)", "matrix")),
    "one-sinkhorn-round": ("mixing", "too few Sinkhorn", setting("hc_sinkhorn_iters", 1)),
    "nineteen-sinkhorn-rounds": ("mixing", "too few Sinkhorn", setting("hc_sinkhorn_iters", 19)),
    "mixing-3-percent": ("mixing", "hyper-connections' mixing", scaled("_scale")),
    "read-with-own-weights": ("mixing", "its own hyper-connection weights", rewrite('_norm", h, reading)', '_norm", h, self.mixing(f"layers.{layer}.hc_{part}", h)[0])')),
    "fixed-tail": ("layers", "too short a tail", fixed_tail),
    "layer-33-attention-3-percent": ("attention", "output is 1.03 times too large, in layer 33", scaled("33.attn.wo_b.weight")),
    "rings-shared-by-32": ("window", r"window rows in view are wrong, in layer [0-7]\b", rewrite("self.rings[layer, ", "self.rings[layer % 32, ")),
    "index-head-29": ("picks", "index head 29 ", zeroed("weights_proj.weight", slice(29, 30))),
    "expert-300": ("routing", "expert 300 gives zeros", zeroed("experts.300.w2.weight", ...)),
    "expert-in-layer-27": ("routing", "routed experts.* in layer 27|expert 200", zeroed("27.ffn.experts.200.w2.weight", ...)),
    "engram-column-17": ("engram", "engram column 17 adds is zero", zeroed("engram.wkv.weight", np.s_[:, 544:576])),
    "ids-in-16-bits": ("stream", "embeddings of .* from 6[5-9],", rewrite("[ids, None]", "[ids & 0xFFFF, None]")),
    "last-logits-lost": ("stream", "logits of at least .* from 129,024 to 129,2.., are zero", zeroed("head.weight", slice(129024, None))),
    "ratio2-capacity": ("capacity", "compressed row 1,024", around("store_compressed", lose_row)),
}
# fmt: on

# Those of testdata/peer/reported_faults.py.
REPORTED = {
    "one-visible-count": ("rows", "count of visible compressed rows .* the other ratio"),
    "window-lost-after-restore": ("snapshot", "after a restore, the window has lost .* 768"),
    "one-head-silent": ("attention", "head 37 gives zeros"),
    "route-scale-off": ("routing", "routing weights are 1.03 times too large, in every layer"),
    "yarn-in-window-layers": ("rope", "YaRN is applied to .* window-only layers"),
    "naive-softplus": ("routing", "softplus underflows"),
    "bias-in-bf16": ("routing", "bias is rounded to 16 bits"),
    "first-256-experts": ("routing", "never chooses experts 256 to 383"),
    "picks-lost-at-stage": ("picks", "do not reach the layers that reuse them: layers 10 to 13"),
    "gather-rows-int16": ("capacity", "routed experts give zeros.* 16-bit count"),
    "table-ends-at-64k": ("capacity", "RoPE angles are right before position 65,536"),
    "recapture-writes-slot-zero": ("capacity", "first decode step after .* slot 0 of its ring"),
    "scale-truncated": ("attention", "scale .* is truncated to a power of two"),
    "sinks-read-as-bf16": ("attention", "sinks.* read as if they were bfloat16"),
    "shared-expert-unclamped": ("routing", "clamp .* is missing in the shared expert"),
    "shared-expert-per-rank": ("routing", "shared expert is added 2 times"),
}
