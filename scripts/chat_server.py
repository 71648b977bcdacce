"""`lockstep serve` on a free loopback port, for benchmarks and tests."""

import json
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path


def wait_until(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.02)


class ChatServer:
    """Use it in a `with` block. Its standard error goes to the end of `log`."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.log = log
        with log.open("a") as errors:
            self.process = subprocess.Popen(
                [*command, "--port", "0"],
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                text=True,
            )
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), log.read_text()
        self.url = line.split()[-1]

    def __enter__(self) -> "ChatServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.communicate()

    def requests(self) -> int:
        """Those that run or wait."""
        with urllib.request.urlopen(self.url + "/health") as response:
            return int(json.load(response)["requests"])

    def engine(self) -> int:
        """The process id of the worker."""
        tasks = Path(f"/proc/{self.process.pid}/task")
        (child,) = "".join(path.read_text() for path in tasks.glob("*/children")).split()
        return int(child)

    def engine_is_idle(self) -> bool:
        """Whether all threads of the worker sleep."""
        threads = Path(f"/proc/{self.engine()}/task").glob("*/stat")
        return all(") S " in thread.read_text() for thread in threads)
