"""The NumPy engine behind the routes of vLLM 0.35.0 and SGLang 1.0.1, as their sources define them.

Like those servers it prefills in chunks, caches prefixes in whole pages, and refuses what they do.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
from peer_edits import peer
from peer_faults import REPORTED, WRONG
from peer_variants import HONEST

CHUNK, PAGE, MOST_PAGES = 512, 64, 64
CONTEXT = 70000


class Model:
    def __init__(self, engine):
        self.engine = engine
        self.pages = {}

    def generate(self, prompt, count, salt):
        """Tokens, the log-probabilities before each, and the number of tokens reused."""
        engine = self.engine
        engine.reset()
        hits = [key for key in self.pages if key == (salt, *prompt[:-1][: len(key) - 1])]
        if hits:
            engine.load_state(self.pages[max(hits, key=len)])
        reused, last_page = engine.position, (len(prompt) - 1) // PAGE * PAGE
        while engine.position < len(prompt):
            end = last_page if engine.position < last_page else len(prompt)
            logits = engine.feed(prompt[engine.position : end][:CHUNK], "last")
            if engine.position == last_page:
                self.pages[salt, *prompt[:last_page]] = engine.state()
                self.pages = dict(list(self.pages.items())[-MOST_PAGES:])
        tokens, rows = [], []
        while len(tokens) < count:
            logits = engine.feed(tokens[-1:], "last") if tokens else logits
            row = logits[0].astype(np.float32) - logits.max()
            rows.append((row - np.log(np.exp(row).sum())).tolist())
            tokens.append(int(row.argmax()))
        return tokens, rows, reused


def vllm_completion(request):
    ids = request.get("logprob_token_ids") or []
    assert request["model"] == options.model
    assert len(ids) <= 256
    assert request["logprobs"] is not None
    assert request.get("cache_salt") != ""
    assert (request["temperature"], request["return_tokens_as_token_ids"]) == (0, True)
    tokens, rows, reused = model.generate(
        request["prompt"], request["max_tokens"], request.get("cache_salt")
    )
    ids = [] if options.trouble == "ignores-ids" else ids
    logprobs = {
        "tokens": [f"token_id:{token}" for token in tokens],
        "top_logprobs": [
            {f"token_id:{i}": max(row[i], -9999.0) for i in (token, *ids)}
            for token, row in zip(tokens, rows, strict=True)
        ],
    }
    details = {"cached_tokens": reused} if options.enable_prompt_tokens_details else None
    return {"choices": [{"logprobs": logprobs}], "usage": {"prompt_tokens_details": details}}


def sglang_generate(request):
    sampling = request["sampling_params"]
    assert (request["return_logprob"], sampling["temperature"]) == (True, 0)
    tokens, rows, reused = model.generate(
        request["input_ids"], sampling["max_new_tokens"], request.get("cache_salt")
    )
    named = [[(row[i], i, None) for i in request["token_ids_logprob"]] for row in rows]
    chosen = [(row[token], token, None) for token, row in zip(tokens, rows, strict=True)]
    facts = {"output_token_logprobs": chosen, "output_token_ids_logprobs": named}
    if options.speculative_config:  # It only says so, with a guess for each token.
        facts |= {"spec_num_proposed_drafts": len(tokens), "spec_num_correct_drafts": 1}
    return {"output_ids": tokens, "meta_info": facts | {"cached_tokens": reused}}


def models(_):
    return {"data": [{"id": options.model, "owned_by": options.kind, "max_model_len": CONTEXT}]}


ROUTES = {
    "vllm": {"/version": lambda _: {"version": "stand-in"}, "/v1/completions": vllm_completion},
    "sglang": {
        "/server_info": lambda _: {"version": "stand-in", "max_req_input_len": CONTEXT - 6},
        "/generate": sglang_generate,
    },
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        routes = ROUTES[options.kind] | {"/health": lambda _: {}, "/v1/models": models}
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if self.path not in routes:
            return self.send_error(404)
        if options.trouble in ("crashes", "runs-out") and len(request.get("prompt", ())) > 1:
            print("RuntimeError: CUDA out of memory" * (options.trouble == "runs-out"), flush=True)
            os._exit(1) if options.trouble == "runs-out" else os.kill(os.getpid(), signal.SIGSEGV)
        content = json.dumps(routes[self.path](request)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("kind", choices=ROUTES)
    parser.add_argument("serve", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--enable-prompt-tokens-details", action="store_true")
    parser.add_argument("--speculative-config", type=json.loads)
    parser.add_argument("--variant", default="published")
    parser.add_argument("--trouble")
    parser.add_argument("--pids", type=Path, help="gets its own and that of a child")
    options = parser.parse_args()
    print("started with", *sys.argv[1:], flush=True)
    if options.pids:
        options.pids.write_text(f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}")
    if options.trouble == "refuses":
        raise ValueError("head_dim must be 512")
    np.seterr(all="ignore")
    if options.variant in REPORTED:
        from reported_faults import FAULTS

        model = Model(FAULTS[options.variant](Path(options.model)))
    else:
        (HONEST.get(options.variant) or WRONG[options.variant][-1])()
        model = Model(peer.Engine(Path(options.model)))
    HTTPServer.request_queue_size = 64  # Concurrent requests wait their turn.
    HTTPServer((options.host, options.port), Handler).serve_forever()
