"""Checks an SGLang server, through its /generate."""

from .http_engine import Completion, HttpEngine
from .server_process import LaunchCommand

# SGLang keeps a few tokens of its context for itself.
RESERVED_TOKENS = 8


class Sglang(HttpEngine):
    example = "python -m sglang.launch_server --model-path {model} --port {port}"

    def introduce(self) -> None:
        facts = self.server.ask("/server_info")
        self.name = f"SGLang {facts.get('version', '')}".strip()
        context = self.server.ask("/v1/models")["data"][0]["max_model_len"]
        self.max_context = min(context, facts.get("max_req_input_len") or context) - RESERVED_TOKENS

    def complete(
        self, prompt: list[int], count: int, ids: list[int], cache_salt: str | None
    ) -> Completion:
        request = {
            "input_ids": prompt,
            "sampling_params": {"max_new_tokens": count, "temperature": 0, "ignore_eos": True},
            "return_logprob": True,
            "token_ids_logprob": ids,
            "cache_salt": cache_salt,
        }
        facts = self.server.ask("/generate", request)["meta_info"]
        # Each entry is a log-probability, a token id and a text.
        return Completion(
            [entry[1] for entry in facts["output_token_logprobs"]],
            [{entry[1]: entry[0] for entry in row} for row in facts["output_token_ids_logprobs"]],
            facts["cached_tokens"],
            facts.get("spec_num_proposed_drafts", 0),
            facts.get("spec_num_correct_drafts", 0),
        )


def main() -> None:
    options = Sglang.parser(__doc__).parse_args()
    Sglang.serve(LaunchCommand(options.command), options)


if __name__ == "__main__":
    main()
