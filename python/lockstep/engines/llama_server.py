"""Checks llama.cpp's server, through its /completion.

{model} is the checkpoint's conversion, and {draft} that of its draft head, as in
--draft-flags='--spec-type draft-dspark -md {draft}'.
"""

import argparse
import math
import threading
from pathlib import Path
from typing import Any

from . import llama_build
from .http_engine import Completion, HttpEngine
from .llama_cpp import CONVERSION_SECONDS
from .server_process import LaunchCommand

# The server gives only the likeliest tokens, and a whole row of the released vocabulary is 10 MB of
# JSON. So for a single row, a bias lifts the named tokens above all others, and a temperature keeps
# their probabilities from underflowing. Both are undone exactly, up to an error of 1e-4.
BIAS = 1024.0
TEMPERATURE = 16.0
# The server drops the row of a token that ends in the middle of a UTF-8 character. This further
# bias has it sample the end token, which has no text.
END_BIAS = 512.0
END_TOKEN = 1


class LlamaServer(HttpEngine):
    example = "build/bin/llama-server -m {model} --port {port}"
    api_key_variable = "LLAMA_API_KEY"

    def __init__(self, command: LaunchCommand, options: argparse.Namespace, folder: Path) -> None:
        self._build = llama_build.LlamaBuild(options)
        self._last_salt: str | None = None
        self._banned: list[int] | None = None
        self._finding_banned = threading.Lock()
        super().__init__(command, options, folder)

    def model_path(self, folder: Path) -> Path:
        return self._build.gguf(folder)

    def fill_draft_flags(self, flags: list[str], folder: Path) -> list[str]:
        if not any("{draft}" in flag for flag in flags):
            return flags
        draft = self._build.gguf(folder, draft_head=True)
        return [flag.replace("{draft}", str(draft)) for flag in flags]

    def introduce(self) -> None:
        facts = self.server.ask("/props")
        self.name = f"llama-server {facts['build_info']}".removesuffix(" b0-unknown")
        # It stops a reply one token before its context is full.
        self.max_context = facts["default_generation_settings"]["n_ctx"] - 2

    def complete(
        self, prompt: list[int], count: int, ids: list[int], cache_salt: str | None
    ) -> Completion:
        # The server has no salt, so the first prompt with a new one goes without the cache.
        cached = cache_salt in (None, self._last_salt)
        if not cached:
            self._last_salt = cache_salt
        if count == 1:
            return self._named_row(prompt, ids, cached)
        answer = self._whole_rows(prompt, count, cached, banned=self._partial_characters())
        rows = answer["completion_probabilities"]
        return Completion(
            [row["id"] for row in rows],
            [{entry["id"]: entry["logprob"] for entry in row["top_logprobs"]} for row in rows],
            answer["timings"]["cache_n"],
            answer["timings"].get("draft_n", 0),
            answer["timings"].get("draft_n_accepted", 0),
        )

    def _named_row(self, prompt: list[int], ids: list[int], cached: bool) -> Completion:
        biases = dict.fromkeys(ids, BIAS) | {END_TOKEN: BIAS + END_BIAS}
        answer = self._ask(
            prompt,
            1,
            cached,
            logit_bias=list(biases.items()),
            samplers=["top_k", "temperature"],
            top_k=len(biases),
            temperature=TEMPERATURE,
            n_probs=len(biases),
            post_sampling_probs=True,
        )
        (row,) = answer["completion_probabilities"]
        # A NaN comes as null. A token that is not listed has a probability of 0.
        logits: dict[int, float | None] = dict.fromkeys(ids, -math.inf)
        for entry in row["top_probs"]:
            excess = biases.get(entry["id"], 0) - BIAS - END_BIAS
            logits[entry["id"]] = entry["prob"] and TEMPERATURE * math.log(entry["prob"]) - excess
        return Completion([row["id"]], [logits], answer["timings"]["cache_n"])

    def _whole_rows(self, prompt: list[int], count: int, cached: bool, banned: list[int]) -> Any:
        return self._ask(
            prompt,
            count,
            cached,
            logit_bias=[[token, False] for token in banned],
            samplers=["temperature"],
            temperature=0,
            ignore_eos=True,
            n_probs=self.vocab,
        )

    def _partial_characters(self) -> list[int]:
        """The tokens whose bytes are not whole UTF-8 characters. The first thread asks for all."""
        with self._finding_banned:
            if self._banned is None:
                bias = [[END_TOKEN, BIAS]]
                answer = self._ask(
                    [0], 1, False, logit_bias=bias, temperature=0, n_probs=self.vocab
                )
                (row,) = answer["completion_probabilities"]
                entries = row["top_logprobs"]
                self._banned = [e["id"] for e in entries if not _is_utf8(bytes(e["bytes"]))]
            return self._banned

    def _ask(self, prompt: list[int], count: int, cached: bool, **sampling: object) -> Any:
        request = {
            "prompt": prompt,
            "n_predict": count,
            "response_fields": ["completion_probabilities", "timings"],
        }
        # Otherwise the server's own --cache-prompt decides.
        cold = {} if cached else {"cache_prompt": False}
        return self.server.ask("/completion", request | sampling | cold)


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text


def main() -> None:
    parser = LlamaServer.parser(__doc__)
    llama_build.add_options(parser)
    options = parser.parse_args()
    LlamaServer.serve(LaunchCommand(options.command), options, CONVERSION_SECONDS)


if __name__ == "__main__":
    main()
