"""An HTTP server that an adapter starts on loopback, asks and ends."""

import argparse
import atexit
import contextlib
import http.client
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any, NoReturn

from ..session import RefusedError
from .installation import last_error, unusable

HOST = "127.0.0.1"
# The harness ends whatever is left 5 s after it closes the adapter's input.
SECONDS_TO_END = 3
# Of a shell that cannot run the program, and of most programs after bad usage.
UNUSABLE_STATUSES = (2, 126, 127)
# What a server's log may say of a start that failed, with the cause and the remedy.
KNOWN_TROUBLES = (
    ("already in use|couldn't bind", "found its port busy", "Give it {port}, or see --port"),
    (
        "unknown model architecture|architectures .* not supported|does not recognize this arch",
        "does not know DeepSeek V4.1",
        "Update it, or build it again",
    ),
    (
        r"No module named|\bImportError|cannot open shared object|: not found$",
        "is not installed whole",
        "Install it where this command finds it",
    ),
    ("invalid argument|error while handling argument", "refuses its flags", "Correct the command"),
)
OUT_OF_MEMORY = re.compile("out of memory|OutOfMemoryError|bad_alloc", re.IGNORECASE)


class ServerError(RefusedError):
    """The server answered with an error of its own, so the adapter's traceback would not help."""


def add_options(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("--port", type=int, default=0, help="for {port}; by default a free one")
    parser.add_argument(
        "--start-timeout",
        type=float,
        default=1800,
        metavar="SECONDS",
        help="how long the server may take to start; 1800 by default",
    )
    parser.add_argument(
        "--draft-flags",
        type=shlex.split,
        default=[],
        metavar="FLAGS",
        help="make the server speculate; added to its command for checkpoints with a draft head",
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        help=f"starts the server, as in: {example}. A single argument is run by /bin/sh",
    )


class LaunchCommand:
    """With places for the checkpoint, the port and, if the user wishes, the host."""

    def __init__(self, words: list[str]) -> None:
        self._words = words[1:] if words[:1] == ["--"] else words
        for place, meaning in (("{model}", "checkpoint"), ("{port}", "port")):
            if place not in self.text:
                unusable(f"the server's command needs {place} in place of the {meaning}")

    @property
    def text(self) -> str:
        return " ".join(self._words)

    def add(self, *flags: str) -> None:
        """In a script they follow the port, as its last command may be another."""
        if not self._is_script:
            self._words = [*self._words, *flags]
            return
        more = shlex.join(flags)
        self._words = [
            re.sub(r"\{port\}[^\s;|&)]*", lambda m: f"{m[0]} {more}", self.text, count=1)
        ]

    def filled(self, model: Path, port: int) -> str:
        values = {"{model}": str(model), "{port}": str(port), "{host}": HOST}
        places = "|".join(map(re.escape, values))
        if self._is_script:  # The user may have put a place in quotes.
            return re.sub(f"(['\"]?)({places})\\1", lambda m: shlex.quote(values[m[2]]), self.text)
        return shlex.join(re.sub(places, lambda m: values[m[0]], word) for word in self._words)

    @property
    def _is_script(self) -> bool:
        return len(self._words) == 1


class ServerProcess:
    def __init__(
        self, command: LaunchCommand, model: Path, options: argparse.Namespace, key_variable: str
    ) -> None:
        """Returns once /health answers. Raises a RefusedError if the server gives up before."""
        self._port = _free_port(options.port)
        self._headers = {"Content-Type": "application/json"}
        self._key_variable = key_variable
        if api_key := os.environ.get(key_variable):
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._process = subprocess.Popen(
            command.filled(model, self._port),
            shell=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        # Its input ends when the adapter does, even by SIGKILL.
        self._watchdog = subprocess.Popen(
            f"read _; kill -KILL -{self._process.pid} 2>/dev/null",
            shell=True,
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self._log_end: deque[str] = deque(maxlen=40)
        self._out_of_memory = ""  # The first line that says so. Many tracebacks may follow it.
        self._ending = threading.Lock()
        self._logger = threading.Thread(target=self._copy_log, daemon=True)
        self._logger.start()
        atexit.register(self.stop)
        try:
            self._wait_until_ready(options.start_timeout)
        except RefusedError:
            self.stop()
            raise

    def ask(self, route: str, body: object = None) -> Any:
        """A POST if there is a body, and otherwise a GET."""
        try:
            status, content = self._request(route, body, timeout=None)
        except (OSError, http.client.HTTPException) as error:
            self._end_if_it_died()
            raise RuntimeError(f"the server broke off its answer to {route}: {error}") from None
        if status == 401:
            self._end_for_a_key()
        if status == 404:
            raise RuntimeError(f"the server answered {route} with 404: no such route")
        if status != 200:
            if status >= 500:  # vLLM answers so when its engine has died, and then exits.
                self._end_if_it_died()
            text = " ".join(content[:300].decode(errors="replace").split())
            raise ServerError(f"the server answered {route} with {status}: {text}")
        return json.loads(content)

    def stop(self) -> None:
        atexit.unregister(self.stop)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGTERM)
        self._logger.join(SECONDS_TO_END)  # Its output ends with its last process.
        self._watchdog.communicate()
        self._process.wait()

    def _request(self, route: str, body: object, timeout: float | None) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection(HOST, self._port, timeout)) as server:
            content = None if body is None else json.dumps(body, separators=(",", ":")).encode()
            server.request("GET" if body is None else "POST", route, content, self._headers)
            response = server.getresponse()
            return response.status, response.read()

    def _copy_log(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self._log_end.append(line)
            if not self._out_of_memory and OUT_OF_MEMORY.search(line):
                self._out_of_memory = line.strip()[:300]
            sys.stderr.write(line)

    def _wait_until_ready(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._process.poll() is None:
            with contextlib.suppress(OSError, http.client.HTTPException):
                status, _ = self._request("/health", None, timeout=30)
                if status == 200:
                    return
                if status == 401:
                    self._end_for_a_key()
            if time.monotonic() > deadline:
                self.stop()
                unusable(
                    f"the server did not answer /health on {HOST}:{self._port} within {seconds:g} "
                    "s. Make it listen on {host} and {port}, or raise --start-timeout"
                )
            time.sleep(0.05)
        if self._signal():
            self._end_as_it_did("while it started")
        self.stop()
        status, cause = self._process.returncode, self._cause()
        if status == 0:
            unusable("the server's command ended before it answered. Keep it in the foreground")
        if self._out_of_memory:
            raise RefusedError(f"the server ran out of memory while it started ({cause})")
        for words, trouble, remedy in KNOWN_TROUBLES:
            # A server that starts may well log a failed import, so that must be its last error.
            lines = [cause] if "ImportError" in words else self._log_end
            if line := next((line for line in lines if re.search(words, line)), None):
                unusable(f"the server {trouble} ({line.strip()[:300]}). {remedy}")
        if status in UNUSABLE_STATUSES:
            unusable(f"the server's command does not run ({cause}). Correct the command")
        raise RefusedError(
            f"the server exited with status {status} while it started ({cause}); see engine.log. "
            "If it needs the released sizes, try --model wide"
        )

    def _cause(self) -> str:
        return self._out_of_memory or last_error(list(self._log_end))

    def _end_for_a_key(self) -> NoReturn:
        self._ending.acquire()
        self.stop()
        remedy = f"Set {self._key_variable} to it, or start" if self._key_variable else "Start"
        unusable(f"the server wants an API key. {remedy} the server without one")

    def _signal(self) -> int:
        """That which ended the server, or 0. A shell reports one as 128 plus its number."""
        status = self._process.returncode
        return -status if status < 0 else status - 128 if 128 < status < 160 else 0

    def _end_if_it_died(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_END)
            self._end_as_it_did("during a request")

    def _end_as_it_did(self, when: str) -> NoReturn:
        """The harness then treats it like any engine that crashes or runs out of memory."""
        self._ending.acquire()  # Several requests may notice at once, and one ends the process.
        self.stop()
        number = self._signal()
        how = signal.strsignal(number) if number else f"exit status {self._process.returncode}"
        hint = "the system may have lacked memory" if number == signal.SIGKILL else "see its log"
        print(f"lockstep: the server died {when}, {how} ({self._cause()}); {hint}", file=sys.stderr)
        sys.exit(128 + number if number else 1)


def _free_port(wanted: int) -> int:
    """Another program on that port would answer in the server's place."""
    try:
        with socket.create_server((HOST, wanted)) as trial:
            return int(trial.getsockname()[1])
    except (OSError, OverflowError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        unusable(f"--port {wanted}: {cause}. Give another, or leave it out to take a free one")
