"""The harness's side of docs/protocol.md, for benchmarks and tests."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class RefusedError(Exception):
    """The engine answered with an error."""


class Client:
    """One engine process. Use it in a `with` block."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True
        )
        self.requests = 0

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def open(self, model: Path) -> dict[str, Any]:
        return self.ask("open", protocol=1, model=str(model.resolve()))

    def send(self, op: str, **fields: object) -> int:
        """Returns the request's id."""
        assert self.process.stdin
        self.requests += 1
        self.process.stdin.write(json.dumps({"id": self.requests, "op": op, **fields}) + "\n")
        self.process.stdin.flush()
        return self.requests

    def receive(self) -> dict[str, Any]:
        assert self.process.stdout
        message: dict[str, Any] = json.loads(next(filter(str.strip, self.process.stdout)))
        return message

    def ask(self, op: str, **fields: object) -> dict[str, Any]:
        number = self.send(op, **fields)
        reply = self.receive()
        while reply.get("event") == "opening":
            reply = self.receive()
        assert reply["id"] == number
        if "error" in reply:
            raise RefusedError(reply["error"])
        return reply
