"""Checks a build of llama.cpp through libllama.

Any flag that is not listed here goes to llama.cpp, which takes those of llama-completion, such as
-ub 256, -fa off or -ngl 99, and its LLAMA_ARG_ variables.
"""

import argparse
import ctypes
import os
import shlex
from ctypes import c_bool, c_char_p, c_int32, c_uint32, c_void_p
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .. import Engine, RefusedError, serve
from . import llama_build
from .installation import unusable

CONVERSION_SECONDS = 1800
# The result and the arguments of each function in llama_bridge.cc.
SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "BridgeNew": (c_void_p, [c_int32, c_void_p]),
    "BridgeLoad": (c_bool, [c_void_p]),
    "BridgeFree": (None, [c_void_p]),
    "BridgeTakeError": (c_char_p, [c_void_p]),
    "BridgeCommit": (c_char_p, []),
    "BridgeVocab": (c_int32, [c_void_p]),
    "BridgeMaxContext": (c_uint32, [c_void_p]),
    "BridgeReset": (c_bool, [c_void_p]),
    "BridgeFeed": (c_int32, [c_void_p, c_void_p, c_int32, c_int32, c_void_p]),
    "BridgeSave": (c_bool, [c_void_p, c_char_p]),
    "BridgeRestore": (c_bool, [c_void_p, c_char_p]),
}


def load_bridge(build: llama_build.LlamaBuild) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(build.bridge()))
    except OSError as error:
        unusable(
            f"cannot load llama.cpp's libraries ({error}). Run: "
            f"cmake --build {shlex.quote(str(build.folder))}"
        )
    for name, (result, arguments) in SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class LlamaCpp(Engine):
    can = ("blocks", "all_logits", "reopen")

    def __init__(self, build: llama_build.LlamaBuild, flags: list[str], folder: Path) -> None:
        self._library = library = load_bridge(build)
        words = [os.fsencode(word) for word in ("llama.cpp", "-m", str(build.gguf(folder)), *flags)]
        self._bridge = library.BridgeNew(len(words), (c_char_p * len(words))(*words))
        if not self._bridge:
            unusable(
                f"llama.cpp refuses the flags '{shlex.join(flags)}' or a LLAMA_ARG_ variable. "
                "engine.log says why, and llama-completion --help lists them"
            )
        if not library.BridgeLoad(self._bridge):
            cause = self._logged_error()
            self.close()
            raise RefusedError(f"llama.cpp does not load its conversion ({cause})")
        commit = library.BridgeCommit().decode().replace("unknown", "")
        self.name = " ".join(filter(None, ("llama.cpp", commit, shlex.join(flags))))
        self.vocab = library.BridgeVocab(self._bridge)
        self.max_context = library.BridgeMaxContext(self._bridge)

    def reset(self) -> None:
        self._demand(self._library.BridgeReset(self._bridge), "llama_memory_seq_rm failed")

    def feed(self, tokens: list[int]) -> NDArray[np.float32]:
        return self._feed(tokens, len(tokens))

    def feed_last(self, tokens: list[int]) -> NDArray[np.float32]:
        return self._feed(tokens, 1)

    def close(self) -> None:
        self._library.BridgeFree(self._bridge)

    def _feed(self, tokens: list[int], rows: int) -> NDArray[np.float32]:
        ids = np.array(tokens, dtype=np.int32)
        logits = np.empty((rows, self.vocab), dtype=np.float32)
        status = self._library.BridgeFeed(
            self._bridge, ids.ctypes.data, len(ids), rows, logits.ctypes.data
        )
        self._demand(status == 0, f"llama_process returned {status}")
        return logits

    def _demand(self, worked: bool, otherwise: str) -> None:
        if not worked:
            raise RuntimeError(f"{otherwise} ({self._logged_error()})")

    def _logged_error(self) -> str:
        text: bytes = self._library.BridgeTakeError(self._bridge)
        return text.decode(errors="replace").strip() or "it logged no error"


class LlamaCppWithSnapshots(LlamaCpp):
    def save(self, folder: Path) -> None:
        saved = self._library.BridgeSave(self._bridge, os.fsencode(folder / "state"))
        self._demand(saved, "llama_state_seq_save_file failed")

    def restore(self, folder: Path) -> None:
        restored = self._library.BridgeRestore(self._bridge, os.fsencode(folder / "state"))
        self._demand(restored, "llama_state_seq_load_file failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    llama_build.add_options(parser)
    parser.add_argument("--no-snapshots", action="store_true", help="never save or restore a state")
    options, flags = parser.parse_known_args()
    if {"-m", "--model"} & set(flags):
        unusable("leave out -m: the adapter gives llama.cpp each checkpoint of the check in turn")
    engine = LlamaCpp if options.no_snapshots else LlamaCppWithSnapshots
    flags = [flag for flag in flags if flag != "--"]
    serve(partial(engine, llama_build.LlamaBuild(options), flags), open_seconds=CONVERSION_SECONDS)


if __name__ == "__main__":
    main()
