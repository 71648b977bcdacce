"""What the program runs: `python launch.py COMMAND DESCRIPTOR`, with the settings in that file."""

import json
import os
import shlex
import signal
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]


def main() -> None:
    sys.path[0] = str(PROJECT)
    if sys.version_info < (3, 10):  # noqa: UP036
        refuse(f"{sys.executable}: text needs Python 3.10 or later (see --python)")
    try:
        run(sys.argv[1], int(sys.argv[2]))
    except ModuleNotFoundError as missing:
        refuse(
            f"{sys.executable} lacks {missing.name}, which text needs. In a virtual environment, "
            f"run: pip install {shlex.quote(f'{PROJECT}[chat]')} (see --python)"
        )
    except KeyboardInterrupt:
        refuse("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)


def run(command: str, descriptor: int) -> None:
    import asyncio

    from lockstep.chat import settings
    from lockstep.chat.errors import ChatError

    with open(descriptor, "rb") as file:
        given = json.load(file)
    setup = settings.Setup(**given["setup"])
    try:
        if command == "serve":
            from lockstep.chat.server import serve  # Its HTTP library is slow to load.

            asyncio.run(serve(setup, settings.Serve(**given["settings"])))
        else:
            from lockstep.chat.generate import generate

            asyncio.run(generate(setup, settings.Generate(**given["settings"])))
    except ChatError as error:
        refuse(str(error))


def refuse(cause: str, status: int = 2) -> None:
    print(f"lockstep: {cause}", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
