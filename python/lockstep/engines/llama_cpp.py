"""Checks a build of llama.cpp through libllama.

Any flag that is not listed here goes to llama.cpp, which takes those of llama-completion, such as
-ub 256, -fa off or -ngl 99, and its LLAMA_ARG_ variables.
"""

import argparse
import ctypes
import os
import shlex
import sys
from ctypes import c_bool, c_char_p, c_int32, c_uint32, c_void_p
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import Engine, RefusedError, serve
from ..engine import BatchEntry
from ..session import has_draft_head, text_config
from . import llama_build
from .installation import unusable

Rows = NDArray[np.float32]

CONVERSION_SECONDS = 1800
# Several sequences share the model's context, but each gets enough for the default far probes.
LEAST_SLOT_CONTEXT = 72 * 1024
# The result and the arguments of each function in llama_bridge.cc.
SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "BridgeNew": (c_void_p, [c_int32, c_void_p]),
    "BridgeUbatch": (c_int32, [c_void_p]),
    "BridgeLoad": (c_bool, [c_void_p, c_int32, c_int32, c_int32, c_char_p]),
    "BridgeLoadDraftHead": (c_bool, [c_void_p, c_int32]),
    "BridgeFree": (None, [c_void_p]),
    "BridgeTakeError": (c_char_p, [c_void_p]),
    "BridgeCommit": (c_char_p, []),
    "BridgeVocab": (c_int32, [c_void_p]),
    "BridgeMaxContext": (c_uint32, [c_void_p]),
    "BridgeSlots": (c_uint32, [c_void_p]),
    "BridgeMaxReject": (c_uint32, [c_void_p]),
    "BridgeReset": (c_bool, [c_void_p, c_int32]),
    "BridgeRollback": (c_bool, [c_void_p, c_int32, c_int32]),
    "BridgeFeed": (c_int32, [c_void_p, c_int32, c_void_p, c_void_p, c_void_p, c_void_p]),
    "BridgeDraft": (c_int32, [c_void_p, c_int32, c_int32, c_void_p, c_void_p, c_void_p]),
    "BridgeSave": (c_bool, [c_void_p, c_int32, c_bool, c_char_p]),
    "BridgeRestore": (c_bool, [c_void_p, c_int32, c_bool, c_char_p]),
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


def convert_draft_head(build: llama_build.LlamaBuild, folder: Path) -> Path | None:
    """A configuration may describe a draft head whose tensors the checkpoint lacks."""
    try:
        return build.gguf(folder, draft_head=True) if has_draft_head(folder) else None
    except RefusedError as refusal:
        print(f"lockstep: there are no drafts. For the draft head, {refusal}", file=sys.stderr)
        return None


class LlamaCpp(Engine):
    """A slot is a sequence id. The model is loaded in `reserve`, which brings the sizes."""

    def __init__(
        self, build: llama_build.LlamaBuild, flags: list[str], folder: Path, *, drafts: bool
    ) -> None:
        self._library = library = load_bridge(build)
        words = [os.fsencode(word) for word in ("llama.cpp", "-m", str(build.gguf(folder)), *flags)]
        self._config = text_config(folder)
        self._bridge = library.BridgeNew(len(words), (c_char_p * len(words))(*words))
        if not self._bridge:
            unusable(
                f"llama.cpp refuses the flags '{shlex.join(flags)}' or a LLAMA_ARG_ variable. "
                "engine.log says why, and llama-completion --help lists them"
            )
        # A draft must fit into one pass.
        drafts = drafts and self._guesses <= library.BridgeUbatch(self._bridge)
        self._draft_head = convert_draft_head(build, folder) if drafts else None
        commit = library.BridgeCommit().decode().replace("unknown", "")
        self.name = " ".join(filter(None, ("llama.cpp", commit, shlex.join(flags))))
        self.can = ["blocks", "all_logits", "reopen", "slots", "ragged", "rollback"]
        if self._draft_head:
            self.can.append("drafts")
        self._slot = 0

    def reserve(self, slots: int, max_reject: int) -> tuple[int, int]:
        library, bridge = self._library, self._bridge
        whole = self._config["max_position_embeddings"]
        slot_context = min(whole, max(whole // slots, LEAST_SLOT_CONTEXT))
        draft_path = os.fsencode(self._draft_head or "")
        if not library.BridgeLoad(bridge, slots, slot_context, min(max_reject, whole), draft_path):
            self._refuse("its conversion")
        if self._draft_head and not library.BridgeLoadDraftHead(bridge, self._guesses):
            self._refuse("the conversion of the draft head, which --no-drafts leaves out")
        self.vocab = library.BridgeVocab(bridge)
        self.max_context = library.BridgeMaxContext(bridge)
        return library.BridgeSlots(bridge), library.BridgeMaxReject(bridge)

    def select(self, slot: int) -> None:
        self._slot = slot

    def reset(self) -> None:
        cleared = self._library.BridgeReset(self._bridge, self._slot)
        self._demand(cleared, "llama_memory_seq_rm failed")

    def feed(self, tokens: list[int]) -> Rows:
        return self.feed_batch([BatchEntry(self._slot, tokens, every_row=True)])[0]

    def feed_last(self, tokens: list[int]) -> Rows:
        return self.feed_batch([BatchEntry(self._slot, tokens, every_row=False)])[0]

    def feed_batch(self, entries: list[BatchEntry]) -> list[Rows]:
        tokens: list[int] = []
        slots: list[int] = []
        wanted: list[bool] = []
        for entry in entries:
            tokens += entry.tokens
            slots += [entry.slot] * len(entry.tokens)
            wanted += [entry.every_row] * (len(entry.tokens) - 1) + [True]
        ends = np.cumsum([len(entry.tokens) if entry.every_row else 1 for entry in entries])
        logits = np.empty((ends[-1], self.vocab), dtype=np.float32)
        arrays = (np.array(tokens, np.int32), np.array(slots, np.int32), np.array(wanted), logits)
        status = self._library.BridgeFeed(
            self._bridge, len(tokens), *(array.ctypes.data for array in arrays)
        )
        self._demand(status == 0, f"llama_process returned {status}")
        return np.split(logits, ends[:-1])

    def rollback(self, count: int) -> None:
        removed = self._library.BridgeRollback(self._bridge, self._slot, count)
        self._demand(removed, f"llama_memory_seq_rm did not take back {count} tokens")

    def draft(self, lead: int) -> tuple[list[int], list[float], Rows]:
        guesses = np.empty(self._guesses, dtype=np.int32)
        confidence = np.empty(self._guesses, dtype=np.float32)
        logits = np.empty((self._guesses, self.vocab), dtype=np.float32)
        addresses = (array.ctypes.data for array in (guesses, confidence, logits))
        count = self._library.BridgeDraft(self._bridge, self._slot, lead, *addresses)
        self._demand(count > 0, "common_speculative_draft failed")
        return guesses[:count].tolist(), confidence[:count].tolist(), logits[:count]

    def close(self) -> None:
        self._library.BridgeFree(self._bridge)

    @property
    def _guesses(self) -> int:
        return int(self._config.get("dspark_block_size") or 0)

    def _refuse(self, what: str) -> NoReturn:
        cause = self._logged_error()
        self.close()
        raise RefusedError(f"llama.cpp does not load {what} ({cause})")

    def _demand(self, worked: bool, otherwise: str) -> None:
        if not worked:
            raise RuntimeError(f"{otherwise} ({self._logged_error()})")

    def _logged_error(self) -> str:
        text: bytes = self._library.BridgeTakeError(self._bridge)
        return text.decode(errors="replace").strip() or "it logged no error"


class LlamaCppWithSnapshots(LlamaCpp):
    def save(self, folder: Path) -> None:
        for of_draft_head, path in self._files(folder):
            saved = self._library.BridgeSave(self._bridge, self._slot, of_draft_head, path)
            self._demand(saved, "llama_state_seq_save_file failed")

    def restore(self, folder: Path) -> None:
        for of_draft_head, path in self._files(folder):
            restored = self._library.BridgeRestore(self._bridge, self._slot, of_draft_head, path)
            self._demand(restored, "llama_state_seq_load_file failed")

    def _files(self, folder: Path) -> list[tuple[bool, bytes]]:
        """For each context, whether it is the draft head's, and the file of its state."""
        names = ("state", "draft") if self._draft_head else ("state",)
        return [(name == "draft", os.fsencode(folder / name)) for name in names]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    llama_build.add_options(parser)
    parser.add_argument("--no-snapshots", action="store_true", help="never save or restore a state")
    parser.add_argument("--no-drafts", action="store_true", help="never load a draft head")
    options, flags = parser.parse_known_args()
    if {"-m", "--model"} & set(flags):
        unusable("leave out -m: the adapter gives llama.cpp each checkpoint of the check in turn")
    engine = LlamaCpp if options.no_snapshots else LlamaCppWithSnapshots
    flags = [flag for flag in flags if flag != "--"]
    build = llama_build.LlamaBuild(options)
    make_engine = partial(engine, build, flags, drafts=not options.no_drafts)
    serve(make_engine, open_seconds=CONVERSION_SECONDS)


if __name__ == "__main__":
    main()
