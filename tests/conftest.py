import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import released_tokenizer
from chat_server import ChatServer
from protocol_client import Client

ROOT = Path(__file__).resolve().parent.parent
TINY = ROOT / "testdata/tiny"
SHAPES = json.loads((ROOT / "testdata/shapes.json").read_text())


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=ROOT / "build", help="the build to test")
    parser.addoption("--full", action="store_true", help="also run the long tests")
    parser.addoption("--released-engines", action="store_true", help="also install and check those")
    parser.addoption("--oracle", type=Path, help="a folder of checkpoints with their traces")


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the programs that it starts would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_generate_tests(metafunc):
    if "oracle" in metafunc.fixturenames:
        more = metafunc.config.getoption("--oracle")
        found = sorted(path.parent for path in more.resolve().glob("*/float.h5")) if more else []
        if more and not found:
            raise pytest.UsageError(f"{more}: no folder in it has a float.h5")
        metafunc.parametrize("oracle", [TINY, *found], ids=lambda path: path.name)
    if "shape" in metafunc.fixturenames:
        metafunc.parametrize("shape", SHAPES)


def pytest_collection_modifyitems(config, items):
    for mark in ("full", "released_engines"):
        if not config.getoption(mark):
            items[:] = [item for item in items if not item.get_closest_marker(mark)]


class Lockstep:
    """The program, in a folder of its own and with none of the user's knobs."""

    def __init__(self, build, folder, cache):
        self.build = build
        self.program = str(build / "lockstep")
        self.folder = folder
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("DSV41_")}
        self.environment["DSV41_CACHE_DIR"] = str(cache)
        self.environment["DSV41_PREFIX_CACHE_DIR"] = str(folder / "store")
        self.environment["DSV41_THREADS"] = "1"  # The tests run side by side.
        self.environment["HF_HUB_OFFLINE"] = "1"
        self.environment["HF_HOME"] = str(folder / "hub")
        self.environment.pop("LOCKSTEP_API_KEY", None)

    def __call__(self, *arguments, status=0, stdin="", **knobs):
        result = subprocess.run(
            [self.program, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=self.environment | knobs,
        )
        assert result.returncode in (status if isinstance(status, tuple) else (status,)), (
            result.stdout + result.stderr
        )
        return result

    def refusal(self, *arguments, **options):
        (line,) = self(*arguments, status=2, **options).stderr.splitlines()
        return line

    def report(self, *arguments, **options):
        self("check", *arguments, **options)
        return json.loads((self.folder / "report.json").read_text())

    def synth(self, shape, *options):
        changes = [f"--set={key}={json.dumps(value)}" for key, value in SHAPES[shape].items()]
        self("synth", "toy", "--out", shape, *changes, *options)
        return self.folder / shape

    def worker(self, *arguments, **knobs):
        return Client([self.program, "worker", *arguments], self.environment | knobs)

    def serve(self, *arguments, **knobs):
        command = [self.program, "serve", *map(str, arguments)]
        return ChatServer(command, self.environment | knobs, self.folder / "serve.log")


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "tokenizer.json"
    path.write_bytes(released_tokenizer.content())
    return path


@pytest.fixture
def lockstep(pytestconfig, tmp_path, tmp_path_factory):
    build = pytestconfig.getoption("--build").resolve()
    return Lockstep(build, tmp_path, tmp_path_factory.getbasetemp() / "cache")


@pytest.fixture
def tiny():
    return TINY
