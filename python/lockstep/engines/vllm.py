"""Checks a vLLM server, or another that has vLLM's /v1/completions, such as `lockstep serve`."""

import re
from contextlib import suppress

from .http_engine import Completion, HttpEngine
from .installation import unusable
from .server_process import LaunchCommand, ServerError


class Vllm(HttpEngine):
    example = "vllm serve {model} --port {port}"
    api_key_variable = "VLLM_API_KEY"

    def introduce(self) -> None:
        card = self.server.ask("/v1/models")["data"][0]
        self._model = card["id"]
        self.name = str(card.get("owned_by", "a server"))
        with suppress(RuntimeError, ServerError):
            self.name += " " + self.server.ask("/version")["version"]
        if card.get("max_model_len"):
            self.max_context = card["max_model_len"] - 1  # Each request generates a token.
        named = [0, 1, 2]
        if not set(named) <= set(self.complete([0], 1, named, "trial").logprobs[0]):
            self.server.stop()
            unusable("the server ignores logprob_token_ids. Update vLLM; 0.35.0 has it")

    def complete(
        self, prompt: list[int], count: int, ids: list[int], cache_salt: str | None
    ) -> Completion:
        request = {
            "model": self._model,
            "prompt": prompt,
            "max_tokens": count,
            "temperature": 0,
            "ignore_eos": True,
            "logprobs": 1,
            "logprob_token_ids": ids,
            "return_tokens_as_token_ids": True,
        }
        answer = self.server.ask(
            "/v1/completions", request | ({"cache_salt": cache_salt} if cache_salt else {})
        )
        logprobs = answer["choices"][0]["logprobs"]
        guesses = answer["usage"].get("completion_tokens_details") or {}
        accepted = guesses.get("accepted_prediction_tokens") or 0
        return Completion(
            [_token_id(token) for token in logprobs["tokens"]],
            [{_token_id(token): x for token, x in row.items()} for row in logprobs["top_logprobs"]],
            (answer["usage"].get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            accepted + (guesses.get("rejected_prediction_tokens") or 0),
            accepted,
        )


def _token_id(spelling: str) -> int:
    return int(spelling.removeprefix("token_id:"))


def main() -> None:
    options = Vllm.parser(__doc__).parse_args()
    command = LaunchCommand(options.command)
    # By default vLLM listens on every address, and does not say how many tokens it reused.
    if re.search(r"\bvllm\s+serve\b|\bvllm\.entrypoints\b", command.text):
        if "--host" not in command.text:
            command.add("--host", "{host}")
        if "prompt-tokens-details" not in command.text:
            command.add("--enable-prompt-tokens-details")
    Vllm.serve(command, options)


if __name__ == "__main__":
    main()
