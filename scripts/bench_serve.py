"""Measures `lockstep serve`: the first token with and without a hit, and memory under load.

Every reply is compared with the one that a server without a cache gives to that request alone.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
from chat_server import ChatServer, wait_until

CLIENTS = 8
LEAVERS = (1, 4, 7)
SYSTEM = " ".join(f"Rule {i}: be careful." for i in range(3000))


def ask(server: ChatServer, text: str, leave: bool = False) -> tuple[str, float]:
    """The reply, and the seconds until its first token."""
    with anthropic.Anthropic(base_url=server.url, api_key="dummy", max_retries=0) as client:
        began = time.monotonic()
        with client.messages.stream(
            model="any",
            system=SYSTEM,
            messages=[{"role": "user", "content": text}],
            max_tokens=20_000 if leave else 32,
        ) as stream:
            first = next(stream.text_stream)
            seconds = time.monotonic() - began
            return first + ("" if leave else "".join(stream.text_stream)), seconds


def mebibytes(pid: int) -> float:
    """Resident, less files that are mapped."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024


def question(client: int) -> str:
    return f"Client {client} asks: " + "why? " * 300 * client


def under_load(server: ChatServer, rounds: int, alone: dict[int, str]) -> int:
    """Returns how many replies were wrong."""
    wrong = 0
    print("round  front MiB  engine MiB")
    with ThreadPoolExecutor(CLIENTS) as pool:
        for number in range(1, rounds + 1):
            # Those that leave ask something new each time.
            texts = [question(c) + "?" * number * (c in LEAVERS) for c in range(CLIENTS)]
            jobs = [pool.submit(ask, server, t, c in LEAVERS) for c, t in enumerate(texts)]
            replies = [job.result()[0] for job in jobs]
            wrong += sum(replies[client] != reply for client, reply in alone.items())
            wait_until(lambda: server.requests() == 0)
            if number.bit_count() == 1 or number == rounds:
                front, engine = mebibytes(server.process.pid), mebibytes(server.engine())
                print(f"{number:5}  {front:9.1f}  {engine:10.1f}", flush=True)
    return wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("program")
    parser.add_argument("--rounds", type=int, default=64)
    arguments, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:

        def start(**knobs: str) -> ChatServer:
            environment = {**os.environ, "DSV41_PREFIX_CACHE_DIR": folder, **knobs}
            return ChatServer(
                [arguments.program, "serve", *flags], environment, Path(folder, "log")
            )

        with start(DSV41_PREFIX_ANCHOR_MAX="0") as server:
            alone = {c: ask(server, question(c))[0] for c in range(CLIENTS) if c not in LEAVERS}
            runs = {"without a cache": [ask(server, question(0)) for _ in range(5)]}
        with start() as server:
            wrong = under_load(server, arguments.rounds, alone)
            runs["on a hit"] = [ask(server, question(0)) for _ in range(5)]
            server.process.kill()
        with start() as server:
            runs["after kill -9"] = [ask(server, question(0))]
    wrong += sum(reply != alone[0] for some in runs.values() for reply, _ in some)
    if wrong:
        print(f"FAIL: {wrong} replies are not those that the request gets alone")
        return 1
    for name, some in runs.items():
        print(f"first token {name}: {1e3 * statistics.median(s for _, s in some):.0f} ms")
    print("PASS: every reply is the one that its request gets alone")
    return 0


if __name__ == "__main__":
    sys.exit(main())
