"""scripts/check-engine and the adapters' refusals. `scripts/test --full` runs the real engines."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# Appended to common.sh, so that nothing is built and no system package is installed.
STUBS = """
need() { :; }
need_toolchain() { :; }
build() { :; }
need_llama_source() { mkdir -p "$llama_source/build"; touch "$llama_source/build/build.ninja"; }
ninja() { :; }
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Checkout:
    """The script in a checkout of its own, where lockstep only runs the engine's command."""

    def __init__(self, folder):
        self.root = folder / "it's a checkout"
        self.cwd = folder
        self.venv = self.root / "build/engines/mlx-vlm"
        (self.root / "scripts").mkdir(parents=True)
        shutil.copy(ROOT / "scripts/check-engine", self.root / "scripts")
        common = (ROOT / "scripts/common.sh").read_text()
        (self.root / "scripts/common.sh").write_text(common + STUBS)
        executable(self.root / "build/lockstep", 'pwd; echo "$1 $2"; sh -c "$3"; shift 3; exit $2')
        # This venv module hides the real one. Its Python only prints, so nothing is downloaded.
        self.modules = folder / "modules"
        executable(self.modules / "python", 'echo "$*"; [ "$2" != pip ] || exit "$PIP_STATUS"')
        (self.modules / "venv.py").write_text(
            "import os, shutil, sys\n"
            "os.makedirs(sys.argv[-1] + '/bin', exist_ok=True)\n"
            "shutil.copy(os.path.dirname(__file__) + '/python', sys.argv[-1] + '/bin')\n"
        )

    def __call__(self, *arguments, pip_status=0):
        environment = os.environ | {"PYTHONPATH": str(self.modules), "PIP_STATUS": str(pip_status)}
        return run(self.root / "scripts/check-engine", *arguments, cwd=self.cwd, env=environment)


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize("arguments", [[], ["vllm"], ["--out", "x"], ["*"], ["two\nlines"]])
def test_a_wrong_engine_gets_one_line(checkout, arguments):
    result = checkout(*arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, "mlx-vlm" in line) == (2, True)
    assert not checkout.venv.exists()


def test_help_installs_nothing(checkout):
    result = checkout("mlx-vlm", "--help")
    assert (result.returncode, "mlx-vlm nemo" in result.stdout) == (0, True)
    assert not checkout.venv.exists()


@pytest.mark.parametrize("status", [0, 1, 3])
def test_flags_status_and_working_directory_pass_through(checkout, status):
    result = checkout("mlx-vlm", "--seed", status)
    assert result.returncode == status
    assert result.stdout.splitlines() == [
        str(checkout.cwd),
        "check --engine",
        "-B -m lockstep.engines.mlx_vlm",
    ]


def test_only_a_finished_installation_is_kept(checkout):
    failed = checkout("mlx-vlm", "--seed", 0, pip_status=1)
    assert (failed.returncode, failed.stdout) == (2, "")
    assert "could not install mlx-vlm" in failed.stderr.splitlines()[-1]
    assert "mlx-vlm==" in checkout.venv.with_suffix(".log").read_text()
    assert "installing" in checkout("mlx-vlm", "--seed", 0).stderr
    again = checkout("mlx-vlm", "--seed", 0, pip_status=1)
    assert (again.returncode, again.stderr) == (0, "")

    script = checkout.root / "scripts/check-engine"
    script.write_text(script.read_text().replace("mlx-vlm==", "mlx-vlm>="))
    assert "installing" in checkout("mlx-vlm", "--seed", 0).stderr


def test_the_command_is_printed_with_the_engines_flags_as_they_were_given(checkout):
    command = checkout("llama-server", "--print-command", "--", "-ub", 64, "a '$b").stdout
    words = shlex.split(command)
    assert words[:4] == [f"{checkout.venv.parent}/llama.cpp/bin/python", "-B", "-m", words[3]]
    assert words[-7:] == ["-m", "{model}", "--port", "{port}", "-ub", "64", "a '$b"]


@pytest.mark.parametrize(
    ("name", "package"), [("mlx_vlm", "mlx-vlm"), ("mlx_lm", "'mlx-lm"), ("nemo", "'nemo-auto")]
)
def test_a_missing_package_gets_one_line(tmp_path, name, package):
    for module in ("mlx", "torch"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('libmlx.so is missing')")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT / 'python'}"}
    result = run(sys.executable, "-B", "-m", f"lockstep.engines.{name}", env=environment)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "libmlx.so is missing" in line
    assert f"pip install {package}" in line
