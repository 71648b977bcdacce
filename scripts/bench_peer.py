"""Times the engine against the NumPy engine on one thread, both through the protocol.

Each round prefills the same tokens in one feed (last logits only) and then decodes step by step.
The engines take turns, and each is given its best round. The engine's rate is shown only if the
logits of the very rounds that were timed equal the reference's.
"""

import argparse
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from protocol_client import Client

ROOT = Path(__file__).resolve().parent.parent
ONE_THREAD = {"DSV41_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


@dataclass
class Round:
    prefill_tok_s: float
    decode_tok_s: float
    logits: NDArray[np.float32]


def play(client: Client, prompt: list[int], steps: list[int], folder: Path) -> Round:
    client.ask("reset")
    feeds = [prompt] + [[token] for token in steps]
    out = folder / "logits.npy"
    seconds, rows = [], []
    for tokens in feeds:
        start = time.perf_counter()
        client.ask("feed", tokens=tokens, logits="last", out=str(out))
        seconds.append(time.perf_counter() - start)
        rows.append(np.load(out))
    return Round(len(prompt) / seconds[0], len(steps) / sum(seconds[1:]), np.concatenate(rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=ROOT / "testdata/tiny")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.tokens, options.steps, options.rounds) < 1:
        parser.error("--tokens, --steps and --rounds must be at least 1")

    worker = [str(ROOT / "build/lockstep"), "worker"]
    environment = os.environ | ONE_THREAD
    with (
        tempfile.TemporaryDirectory() as scratch,
        Client(worker, environment) as engine,
        Client([*worker, "--impl", "reference"], environment) as reference,
        Client([sys.executable, str(ROOT / "testdata/peer/numpy_engine.py")], environment) as peer,
    ):
        for client in (engine, reference, peer):
            vocab = client.open(options.model)["vocab"]
        ids = np.random.default_rng(0).integers(0, vocab, options.tokens + options.steps).tolist()
        text = ids[: options.tokens], ids[options.tokens :], Path(scratch)
        rounds = [(play(engine, *text), play(peer, *text)) for _ in range(options.rounds)]
        expected = play(reference, *text).logits

    ours, theirs = zip(*rounds, strict=True)
    if np.isnan(expected).any() or any(r.logits.tobytes() != expected.tobytes() for r in ours):
        print("FAIL: the engine's logits are not the reference's")
        return 1
    print(f"{'tok/s':8}{'lockstep':>10}{'numpy':>10}{'ratio':>8}")
    for phase in ("prefill", "decode"):
        fast, slow = (max(getattr(r, f"{phase}_tok_s") for r in side) for side in (ours, theirs))
        print(f"{phase:8}{fast:10,.0f}{slow:10,.1f}{fast / slow:8.1f}")
    print("PASS: the timed logits equal the reference's")
    return 0


if __name__ == "__main__":
    sys.exit(main())
