"""The user's build of llama.cpp, and the files that are made with it and cached."""

import argparse
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..session import RefusedError
from .installation import last_error, unusable

ARCHITECTURE = "DeepseekV41ForCausalLM"
HERE = Path(__file__).parent
HEADER_FOLDERS = ("include", "ggml/include", "common", "vendor")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--build", type=Path, required=True, help="llama.cpp's CMake build folder")
    parser.add_argument(
        "--converter-python",
        default=sys.executable,
        metavar="PYTHON",
        help="the interpreter that has the converter's packages; by default this one",
    )
    parser.add_argument(
        "--converter-flags",
        type=shlex.split,
        default=[],
        metavar="FLAGS",
        help="for convert_hf_to_gguf.py, as in --converter-flags='--outtype f32'",
    )
    parser.add_argument(
        "--quantize", metavar="TYPE", help="run llama-quantize on each conversion, as in Q8_0"
    )


class LlamaBuild:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self.folder: Path = options.build.resolve()
        try:
            self._settings = (self.folder / "CMakeCache.txt").read_text(errors="replace")
        except OSError as error:
            unusable(
                f"{error.filename}: {error.strerror}. Give --build the folder of 'cmake -B' in "
                "your llama.cpp"
            )
        self.source = Path(self._setting("llama.cpp_SOURCE_DIR"))
        self._converter = _digest(
            self._files("convert_hf_to_gguf.py", "conversion/*.py", "gguf-py/gguf/*.py")
        )
        if not any(ARCHITECTURE.encode() in p.read_bytes() for p in self._files("conversion/*.py")):
            unusable(
                f"{self.source}: this llama.cpp has no converter for DeepSeek V4.1. Update it to "
                "f5e6915 or later"
            )

    def bridge(self) -> Path:
        """llama_bridge.cc, compiled against this build's headers and linked to its libraries."""
        if self._setting("BUILD_SHARED_LIBS").upper() not in ("ON", "1", "TRUE", "YES"):
            unusable(
                f"{self.folder} has static libraries. Configure it with -DBUILD_SHARED_LIBS=ON, "
                "or check its server with lockstep.engines.llama_server"
            )
        suffix = "dylib" if sys.platform == "darwin" else "so"
        libraries = [self._built(name, f"lib{name}.{suffix}") for name in ("llama-common", "llama")]
        if b"deepseek41" not in libraries[1].read_bytes():
            unusable(
                f"{libraries[1]} was built without DeepSeek V4.1. Run: "
                f"cmake --build {shlex.quote(str(self.folder))}"
            )
        source = HERE / "llama_bridge.cc"
        command: list[str | Path] = [self._setting("CMAKE_CXX_COMPILER"), source, *libraries]
        command += ["-std=c++17", "-shared", "-fPIC", f"-Wl,-rpath,{self.folder / 'bin'}"]
        command += [f"-I{self.source / folder}" for folder in HEADER_FOLDERS]

        def compile_to(path: Path) -> None:
            if error := _run(*command, "-o", path):
                unusable(f"{source} does not compile against {self.source} ({error}). Adapt it")

        headers = self._files(*(f"{folder}/*.h" for folder in HEADER_FOLDERS))
        return _cached("bridge", suffix, (command, _digest([source, *headers])), compile_to)

    def gguf(self, checkpoint: Path, *, draft_head: bool = False) -> Path:
        """Of the text model, or else of the draft head, which llama.cpp keeps in a file of its own.

        Raises a RefusedError if the converter or the quantiser refuses the checkpoint.
        """
        files = sorted(path for path in checkpoint.iterdir() if path.is_file())
        stamps = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        flags = self._options.converter_flags + ["--dspark"] * draft_head
        key = (self._converter, flags, stamps)
        converted = _cached(checkpoint.name, "gguf", key, partial(self._convert, checkpoint, flags))
        if not (kind := self._options.quantize):
            return converted
        program = self._built("llama-quantize", "llama-quantize")

        def quantise_to(path: Path) -> None:
            # The converter keeps fp8 and fp4 weights as they are, which counts as quantised.
            if error := _run(program, "--allow-requantize", converted, path, kind):
                if "invalid ftype" in error:
                    unusable(f"--quantize {kind}: {error}. llama-quantize --help lists the types")
                raise RefusedError(f"llama-quantize refuses it ({error}); change --quantize")

        built = sorted(path.stat().st_mtime_ns for path in (program, *program.parent.glob("lib*")))
        return _cached(checkpoint.name, "gguf", (key, kind, built), quantise_to)

    def _convert(self, checkpoint: Path, flags: list[str], path: Path) -> None:
        python = self._options.converter_python
        script = HERE / "llama_convert.py"
        error = _run(python, "-B", script, self.source, checkpoint, "--outfile", path, *flags)
        if error.startswith(("ModuleNotFoundError", "ImportError")):
            requirements = self.source / "requirements/requirements-convert_hf_to_gguf.txt"
            unusable(
                f"{python} cannot run llama.cpp's converter ({error}). Give --converter-python, "
                f"or run: pip install -r {shlex.quote(str(requirements))}"
            )
        if error.startswith("convert_hf_to_gguf.py: error:"):
            unusable(f"{error}. Correct --converter-flags")
        if error:
            raise RefusedError(
                f"llama.cpp's converter refuses it ({error}); engine.log has its output. If it "
                "needs the released sizes, try --model wide"
            )

    def _built(self, target: str, name: str) -> Path:
        path = self.folder / "bin" / name
        if not path.exists():
            unusable(
                f"{path} is missing. Run: cmake --build {shlex.quote(str(self.folder))} "
                f"--target {target}"
            )
        return path

    def _files(self, *patterns: str) -> list[Path]:
        return [path for pattern in patterns for path in sorted(self.source.glob(pattern))]

    def _setting(self, name: str) -> str:
        found = re.search(rf"^{re.escape(name)}:\w+=(.*)$", self._settings, re.MULTILINE)
        if not found:
            unusable(f"{self.folder} is no build of llama.cpp, as it has no {name}. See --build")
        return found[1]


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _cached(name: str, suffix: str, key: object, write: Callable[[Path], None]) -> Path:
    """The file appears whole or not at all, so several checks may run at once."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lockstep")
    folder = Path(os.environ.get("DSV41_CACHE_DIR") or usual, "llama.cpp").absolute()
    path = folder / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.{suffix}"
    if path.exists():
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        unusable(f"{folder}: {error.strerror}. Set DSV41_CACHE_DIR to a folder that can be written")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Only the holder of the lock writes a draft, so any other is of a run that was killed.
        for abandoned in folder.glob("draft-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        if not path.exists():
            with tempfile.TemporaryDirectory(prefix="draft-", dir=folder) as draft:
                write(Path(draft, path.name))
                Path(draft, path.name).replace(path)
    return path


def _run(*command: str | Path) -> str:
    """Returns why the program failed, or nothing. Only the output of a failure is logged."""
    try:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
    except OSError as error:
        unusable(f"cannot run {command[0]}: {error.strerror}")
    if result.returncode == 0:
        return ""
    sys.stderr.write(result.stdout)
    if result.returncode < 0:
        return f"it was ended by signal {-result.returncode}"
    return last_error(result.stdout.splitlines())
