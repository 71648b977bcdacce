"""What can go wrong, in a form that a terminal and both APIs can show."""

import sys


class ChatError(Exception):
    """One line for the user. `status` is HTTP's, and `code` is OpenAI's word for the cause."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(" ".join(message.split())[:2000])
        self.status = status
        self.code = code


def log(line: str) -> None:
    sys.stderr.write(line + "\n")  # In one piece, as the engine writes there too.
    sys.stderr.flush()
