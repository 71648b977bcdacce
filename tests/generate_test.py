"""`generate`, as a command and as a request, and the released vocabulary."""

import hashlib
import http.server
import json
import threading
from pathlib import Path

import deepseek_recipe as recipe
import numpy as np
import pytest
from protocol_client import RefusedError

PROMPT = [(i * i) % 380 + 3 for i in range(700)]
SAMPLED = ("--temperature", "0.9", "--top-p", "0.9", "--max-tokens", "24", "--no-stop", "--json")


def ids(lockstep, *options, **knobs):
    result = lockstep("generate", "--tokens", "-", *options, stdin=str(PROMPT), **knobs)
    return json.loads(result.stdout)


def test_a_seed_gives_the_same_tokens_on_a_hit_and_with_other_knobs(lockstep):
    miss = ids(lockstep, *SAMPLED, "--seed", "4")
    knobs = {"DSV41_PREFIX_BLOCK_SIZE": "1", "DSV41_ISA": "scalar", "DSV41_THREADS": "2"}
    hit = ids(lockstep, *SAMPLED, "--seed", "4", **knobs)
    assert (miss["reused"], hit["reused"], hit["computed"]) == (0, 444, 256)
    assert len(miss["tokens"]) == 24
    assert hit["tokens"] == miss["tokens"] != ids(lockstep, *SAMPLED, "--seed", "5")["tokens"]


def test_greedy_tokens_are_the_references_likeliest(lockstep):
    result = lockstep("generate", "--tokens", "-", "--max-tokens", "9", stdin="5 6 7")
    said = list(map(int, result.stdout.split()))
    with lockstep.worker("--impl", "reference") as reference:
        assert "generate" not in reference.ask("open", protocol=1, model="toy")["can"]
        out = lockstep.folder / "logits.npy"
        reference.ask("feed", tokens=[5, 6, 7, *said], logits="all", out=str(out))
    assert len(said) == 9
    assert said == np.load(out).argmax(axis=1)[2:-1].tolist()
    stopped = lockstep("generate", "--tokens", "-", "--stop-tokens", said[3], stdin="5 6 7")
    assert list(map(int, stopped.stdout.split())) == said[: said.index(said[3])]


@pytest.mark.parametrize("prompt", [("--tokens", "-"), ("--raw", "hello")])
def test_a_reply_that_cannot_be_written_is_an_error(lockstep, tiny, prompt):
    arguments = ("-c", 'exec "$@" >/dev/full', "sh", lockstep.program, "generate", "--model", tiny)
    lockstep.program = "/bin/sh"
    assert "cannot write" in lockstep(*arguments, *prompt, stdin="5 6", status=2).stderr


def test_the_worker_streams_cancels_and_keeps_its_own_sequence(lockstep):
    with lockstep.worker() as worker:
        worker.ask("open", protocol=1, model="toy")
        worker.ask("feed", tokens=[5, 6], logits="none")
        alone = worker.ask("generate", tokens=PROMPT, max_tokens=6, stop_tokens=[])
        endless = worker.send("generate", tokens=[9], max_tokens=10**6, stop_tokens=[])
        short = worker.send("generate", tokens=PROMPT, max_tokens=6, stop_tokens=[], stream=True)
        events = [worker.receive()]
        while "event" in events[-1]:
            events.append(worker.receive())
        assert events[0] == {"id": short, "event": "prompt", "reused": 444, "computed": 0}
        assert (
            [e["token"] for e in events if "token" in e] == events[-1]["tokens"] == alone["tokens"]
        )

        with pytest.raises(RefusedError, match="while a generation is running"):
            worker.ask("counters")
        cancel = worker.send("cancel", target=endless)
        replies = {reply["id"]: reply for reply in (worker.receive(), worker.receive())}
        assert (replies[cancel]["cancelled"], replies[endless]["finish"]) == (True, "cancelled")
        assert worker.ask("cancel", target=endless)["cancelled"] is False
        for fields, cause in [
            ({"tokens": [384]}, "outside the vocabulary"),
            ({"tokens": [1], "top_p": 2}, "top_p is 2"),
            ({"tokens": [1], "seed": -1}, "seed is -1"),
            ({"tokens": [1], "stop_tokens": [384]}, "stop token 384"),
        ]:
            with pytest.raises(RefusedError, match=cause):
                worker.ask("generate", max_tokens=1, **fields)
        assert worker.ask("feed", tokens=[7], logits="none")["position"] == 3


def test_the_released_vocabulary_has_the_released_number_of_classes(lockstep, tokenizer):
    lockstep("synth", "toy", "--tokenizer", tokenizer, "--out", "model")
    config = json.loads((lockstep.folder / "model/config.json").read_text())["text_config"]
    assert (config["vocab_size"], config["engram_compressed_vocab_size"]) == (129_280, 99_092)


def test_text_is_the_vendors_prompt_however_its_file_was_saved(lockstep, tokenizer):
    (lockstep.folder / "text").write_bytes("\r\nGrüß\r\ndich\r\n".encode("utf-16"))
    common = ("generate", "--tokenizer", tokenizer, "--system", "Be brief.", *SAMPLED)
    typed = lockstep(*common[:-1], "Grüß\ndich")
    saved = json.loads(lockstep(*common, "--text-file", "text").stdout)
    assert "noise" in typed.stderr
    assert typed.stdout == saved["text"] + "\n"
    encoding = recipe.DeepseekV41Encoding().with_tokenizer(
        recipe.Tokenizer.from_file(str(tokenizer))
    )
    messages = [recipe.SystemMessage("Be brief."), recipe.UserMessage("Grüß\ndich")]
    assert saved["prompt"] == encoding.encode(recipe.Conversation(messages, thinking_mode=False))
    by_ids = lockstep(*common[:3], *SAMPLED, "--tokens", "-", stdin=str(saved["prompt"]))
    assert json.loads(by_ids.stdout)["tokens"] == saved["tokens"]


def test_a_checkpoint_without_chat_tokens_takes_only_raw_text(lockstep, tiny, tokenizer):
    other = ("--tokenizer", tokenizer)
    assert "not the tokenizer of" in lockstep.refusal("generate", "--model", tiny, *other, "hi")
    assert "chat format" in lockstep.refusal("generate", "--model", tiny, "hello")
    raw = lockstep("generate", "--model", tiny, "hello", "--raw", *SAMPLED)
    assert len(json.loads(raw.stdout)["tokens"]) == 24


def test_the_tokenizer_is_fetched_once_from_the_hub(lockstep, tokenizer):
    content, paths = tokenizer.read_bytes(), set()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            paths.add(self.path)
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", len(content))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    assert "--tokenizer" in lockstep("generate", "hi", status=2).stderr
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        online = {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        try:
            first = lockstep("generate", "hi", *SAMPLED, **online)
        finally:
            hub.shutdown()
    assert "/deepseek-ai/DeepSeek-V4.1-Flash/resolve/main/tokenizer.json" in paths
    again = lockstep("generate", "hi", *SAMPLED)
    assert json.loads(again.stdout)["text"] == json.loads(first.stdout)["text"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "exactly one of"),
        (("a", "--tokens", "-"), "exactly one of"),
        (("a", "--temperature", "nan"), "temperature"),
        (("--text-file", "latin"), "latin: not text in UTF-8"),
        (("a", "--tokenizer", "latin"), "latin: not a tokenizer.json"),
        (("a", "--python", "./gone"), "./gone"),
        (("a", "--model", "gone"), "gone: neither"),
    ],
)
def test_bad_input(lockstep, arguments, cause):
    Path(lockstep.folder, "latin").write_bytes(b"Gr\xfc\xdf")
    assert cause in lockstep.refusal("generate", *arguments)
