"""What every adapter says when the user's installation cannot be checked."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

# The check reports a command that exits so before its first reply as one that cannot run.
UNUSABLE_STATUS = 2


def unusable(message: str) -> NoReturn:
    """Ends the adapter with one line, which gives the cause and the remedy."""
    print("lockstep:", *message.split(), file=sys.stderr, flush=True)
    sys.exit(UNUSABLE_STATUS)


@contextmanager
def importing(engine: str, requirements: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        unusable(
            f"{sys.executable} cannot import {engine} ({error}). In a virtual environment, "
            f"run: pip install {requirements}"
        )


def last_error(lines: list[str]) -> str:
    """The line of a program's output that most likely says why it gave up."""
    lines = [line.strip() for line in lines if line.strip()]
    words = ("error", "exception", "assert", "failed", "not found")
    errors = [line for line in lines if any(word in line.lower() for word in words)]
    return (errors or lines or ["it printed nothing"])[-1][:300]
