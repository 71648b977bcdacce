"""Each way to install lockstep, tried from outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import lockstep as package
import pytest
from lockstep.testing import check

ROOT = Path(__file__).resolve().parent.parent
# They are in base/, and programs may still include them from model/.
MOVED_HEADERS = ("digest", "error", "files", "json", "socket", "stopwatch", "summed_file", "units")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def try_prefix(lockstep, prefix, tokenizer):
    lockstep.program = str(prefix / "bin/lockstep")
    assert lockstep("--version").stdout.startswith(f"lockstep {package.__version__},")
    assert (prefix / "share/doc/lockstep/LICENSE").read_text() == (ROOT / "LICENSE").read_text()
    assert not list(prefix.rglob("*_test.*"))
    assert (prefix / "include/lockstep_adapter.h").exists()
    installed = {path.stem for path in (prefix / "include/lockstep/base").iterdir()}
    assert installed == {*MOVED_HEADERS, "device_limits", "system"}
    assert f"pass {prefix}/share/lockstep/golden/data/toy.h5" in lockstep("golden", "verify").stdout
    text = ("generate", "Hello", "--max-tokens", "5", "--tokenizer", tokenizer, "--python")
    assert lockstep(*text, sys.executable).stdout.strip()
    run(sys.executable, "-m", "venv", "--without-pip", lockstep.folder / "bare")
    assert f"{prefix}/share/lockstep/python[chat]" in lockstep.refusal(*text, "bare/bin/python")

    project = shutil.copytree(ROOT / "examples/link", lockstep.folder / "project")
    with (project / "continue.cc").open("a") as source:
        source.writelines(f'#include "model/{name}.h"\n' for name in MOVED_HEADERS)
    run("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run("cmake", "--build", "build", cwd=project)
    assert str(ROOT) not in (project / "build/build.ninja").read_text()
    toy = lockstep("synth", "toy").stdout.strip()
    expected = lockstep("generate", "--tokens", "-", "--max-tokens", "8", stdin="5 6 7").stdout
    assert run(project / "build/continue", toy).split() == expected.split()


def test_an_installed_prefix_works_after_it_is_moved(lockstep, tokenizer):
    run("cmake", "--install", lockstep.build, "--prefix", lockstep.folder / "first")
    try_prefix(lockstep, (lockstep.folder / "first").rename(lockstep.folder / "a b"), tokenizer)


@pytest.mark.full
def test_the_deb(lockstep, tokenizer):
    run("cpack", "--config", lockstep.build / "CPackConfig.cmake", "-B", lockstep.folder)
    (deb,) = lockstep.folder.glob("lockstep_*.deb")
    assert "libhdf5" in run("dpkg-deb", "--field", deb, "Depends")
    run("dpkg-deb", "--extract", deb, lockstep.folder / "root")
    try_prefix(lockstep, lockstep.folder / "root/usr", tokenizer)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.full)])
def test_the_python_package(tmp_path, source):
    pip = (sys.executable, "-m", "pip", "-q")
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT / "python", cwd=tmp_path)
        (where,) = tmp_path.glob("*.whl")
    else:
        where = f"git+{ROOT.as_uri()}#subdirectory=python"
    run(*pip, "install", "--no-deps", "--target", tmp_path / "site", where)
    code = "import lockstep.chat.server, lockstep as p; print(p.__file__, p.Engine.__name__)"
    shown = run(sys.executable, "-c", code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": "site"})
    assert shown.split() == [str(tmp_path / "site/lockstep/__init__.py"), "Engine"]
    assert (tmp_path / "site/lockstep/engines/llama_bridge.cc").exists()
    (licence,) = (tmp_path / "site").rglob("LICENSE")
    assert licence.read_text() == (ROOT / "LICENSE").read_text()


def test_the_pytest_helper_returns_the_report_or_fails_with_the_diagnosis(lockstep):
    options = {"program": lockstep.program, "env": lockstep.environment}
    flags = ("--suites", "candidates", "--fail-fast")
    assert check([lockstep.program, "worker"], *flags, **options)["verdict"] == "pass"
    with pytest.raises(AssertionError, match=r"^FAIL.*(?s:.*)lockstep repro"):
        wrong = f"{lockstep.program} worker --fault ring-not-undone"
        check(wrong, "--suites", "rollback", "--fail-fast", out=lockstep.folder / "out", **options)


@pytest.mark.full
def test_the_wheel_holds_all_that_a_check_needs(lockstep):
    subprocess.run([ROOT / "scripts/package"], check=True)
    (wheel,) = (ROOT / "dist").glob("*.whl")
    venv = lockstep.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run([venv / "bin/pip", "install", "-q", wheel], check=True)
    for command in (["golden", "verify"], ["check", "--suites", "cold"]):
        subprocess.run(
            [venv / "bin/lockstep", *command],
            check=True,
            cwd=lockstep.folder,
            env=lockstep.environment,
        )
    subprocess.run([venv / "bin/python", "-m", "lockstep.engines.vllm", "--help"], check=True)
