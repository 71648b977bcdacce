"""Times the engine against llama.cpp and others through the protocol, on one thread and on all.

Each round prefills the same tokens in one feed (last logits only), decodes step by step, and then
feeds blocks of 6 with all logits. The engines take turns, and each is given its best round.
llama.cpp runs with its usual weights, bfloat16 and Q8_0, each with flash attention and without.

In the very rounds that were timed, lockstep's logits must equal the reference's. The others round
in their own way, so they must have its top token at least half as often as its other revision has.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from protocol_client import Client

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = str(ROOT / "build/lockstep")
THREAD_VARIABLES = ("DSV41_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "LLAMA_ARG_THREADS")
PHASES = ("prefill", "decode", "block of 6")
BLOCKS = 3


@dataclass
class Round:
    tok_s: list[float]  # For each phase.
    logits: NDArray[np.float32]


def play(client: Client, phases: list[list[list[int]]], out: Path) -> Round:
    client.ask("reset")
    rates, rows = [], []
    for feeds in phases:
        seconds = 0.0
        for tokens in feeds:
            wanted = "all" if feeds is phases[-1] else "last"
            start = time.perf_counter()
            client.ask("feed", tokens=tokens, logits=wanted, out=str(out))
            seconds += time.perf_counter() - start
            rows.append(np.load(out))
        rates.append(sum(map(len, feeds)) / seconds)
    return Round(rates, np.concatenate(rows))


def llama_commands(context: int) -> dict[str, list[list[str]]]:
    ask = [str(ROOT / "scripts/check-engine"), "llama.cpp", "--print-command"]
    adapter = [
        *shlex.split(subprocess.check_output(ask, text=True)),
        "--no-drafts",
        "-c",
        str(context),
    ]
    return {
        f"llama.cpp, {weights}": [[*adapter, *flags, "-fa", flash] for flash in ("on", "off")]
        for weights in ("auto", "bf16", "q8_0")
        for flags in [[] if weights == "auto" else [f"--converter-flags=--outtype {weights}"]]
    }


def open_engine(
    stack: ExitStack, command: list[str], model: str, threads: int
) -> tuple[Client, int]:
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
    client = stack.enter_context(Client(command, environment))
    return client, client.open(Path(model))["vocab"]


def print_rows(rounds: dict[str, list[Round]], expected: NDArray[np.float32], least: float) -> bool:
    all_right = True
    for name, side in rounds.items():
        right = all(
            r.logits.tobytes() == expected.tobytes() and not np.isnan(expected).any()
            if name == "lockstep"
            else np.mean(r.logits.argmax(1) == expected.argmax(1)) > least
            for r in side
        )
        all_right &= right
        cells = ""
        for phase in range(len(PHASES)):
            ours, theirs = (
                max(r.tok_s[phase] for r in runs) for runs in (rounds["lockstep"], side)
            )
            cells += f"{theirs:12,.1f}{ours / theirs:7.2f}" if right else f"{'FAIL':>12}{'':7}"
        print(f"{name[-40:]:40}{cells}", flush=True)
    return all_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="wide", help="a checkpoint folder, or a preset")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--also", action="append", default=[], metavar="CMD", help="an engine")
    parser.add_argument("--no-llama", action="store_true", help="leave llama.cpp out")
    options = parser.parse_args()
    if min(options.tokens, options.steps, options.rounds, *options.threads) < 1:
        parser.error("--tokens, --steps, --rounds and --threads must be at least 1")
    model = options.model
    if not Path(model).is_dir():
        model = subprocess.check_output([PROGRAM, "synth", model], text=True).strip()

    worker = [PROGRAM, "worker"]
    engines = {
        "lockstep": [worker],
        **{command: [shlex.split(command)] for command in options.also},
    }
    if not options.no_llama:
        engines |= llama_commands(options.tokens + options.steps + 6 * BLOCKS + 256)
    all_right = True
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "logits.npy")
        yardsticks = []
        for flags in (["--impl", "reference"], ["--revision", "original"]):
            with ExitStack() as stack:
                client, vocab = open_engine(stack, [*worker, *flags], model, 0)
                draw = np.random.default_rng(0)
                shapes = ((1, options.tokens), (options.steps, 1), (BLOCKS, 6))
                phases = [draw.integers(0, vocab, shape).tolist() for shape in shapes]
                yardsticks.append(play(client, phases, out).logits)
        expected, other = yardsticks
        least = float(np.mean(other.argmax(1) == expected.argmax(1))) / 2
        for threads in options.threads:
            rounds: dict[str, list[Round]] = {name: [] for name in engines}
            with ExitStack() as stack:
                clients = [
                    (name, open_engine(stack, command, model, threads)[0])
                    for name, commands in engines.items()
                    for command in commands
                ]
                for name, client in clients * options.rounds:
                    # Twice, as the others may have pushed its weights out of memory.
                    rounds[name] += [play(client, phases, out) for _ in range(2)]
            print(f"{f'tok/s, threads: {threads}':40}" + "".join(f"{p:>12}  ratio" for p in PHASES))
            all_right &= print_rows(rounds, expected, least)
    print("PASS" if all_right else "FAIL: an engine's logits are not the reference's")
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
