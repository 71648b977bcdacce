"""The flags, as the program has checked them. `lockstep COMMAND --help` explains each."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setup:
    program: str
    engine: str  # A shell command.
    model: str  # A preset's name, or an absolute path.
    preset: bool
    tokenizer: str
    thinking: bool


@dataclass(frozen=True)
class Serve:
    host: str
    port: int
    api_key: str
    seed: int | None  # None draws one for each request.
    max_tokens: int | None
    max_context: int | None
    max_request_bytes: int
    parallel: int
    queue: int
    keep_alive_seconds: float


@dataclass(frozen=True)
class Generate:
    text: str
    system: str
    raw: bool
    json: bool
    options: dict[str, Any]  # Fields of the protocol's `generate`.
