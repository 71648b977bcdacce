"""/v1/completions of `serve`, through the official client."""

import numpy as np
import openai
import pytest

PROMPT = list(range(5, 305))
AS_IDS = {"return_tokens_as_token_ids": True, "return_token_ids": True, "ignore_eos": True}


@pytest.fixture
def client(lockstep, tiny):
    with lockstep.serve("--model", tiny) as server:
        yield openai.OpenAI(base_url=server.url + "/v1", api_key="any", max_retries=0)


def complete(client, prompt=PROMPT, extra=None, **options):
    options = {"max_tokens": 6, "temperature": 0} | options
    return client.completions.create(model="any", prompt=prompt, extra_body=extra, **options)


def test_the_log_probabilities_are_the_engines(lockstep, tiny, client):
    named = complete(client, logprobs=0, extra=AS_IDS | {"logprob_token_ids": [0, 77]}).choices[0]
    with lockstep.worker() as worker:
        worker.open(tiny)
        out = lockstep.folder / "out.npy"
        worker.ask("feed", tokens=PROMPT + named.token_ids[:-1], logits="all", out=str(out))
    logits = np.load(out)[-6:].astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    assert named.token_ids == expected.argmax(axis=1).tolist()
    assert named.logprobs.token_logprobs == pytest.approx(expected.max(axis=1))
    top = complete(client, logprobs=3, extra=AS_IDS).choices[0].logprobs.top_logprobs
    for i, row in enumerate(expected):
        for got, ids in (
            (named.logprobs.top_logprobs[i], (0, 77, row.argmax())),
            (top[i], np.argsort(-row, kind="stable")[:3]),
        ):
            assert got == pytest.approx({f"token_id:{token}": row[token] for token in ids})


def test_a_salt_keeps_prefix_caches_apart(client):
    def cached(**extra):
        return complete(client, extra=extra).usage.prompt_tokens_details.cached_tokens

    assert [cached(), cached(cache_salt="a"), cached(cache_salt="b")] == [0, 0, 0]
    assert cached() == cached(cache_salt="a") > 0


def test_a_stream_has_the_text_of_a_whole_reply(client):
    options = {"prompt": "thé tin", "temperature": 1, "seed": -3, "max_tokens": 40}
    whole = complete(client, extra=AS_IDS, **options)
    assert whole.choices[0].prompt_token_ids[0] == 0
    usage = {"include_usage": True}
    *chunks, last = complete(client, extra=AS_IDS, stream=True, stream_options=usage, **options)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text != ""
    assert (last.choices, last.usage.completion_tokens) == ([], 40)
    assert chunks[-1].choices[0].finish_reason == "length"
    stop = whole.choices[0].token_ids[0]
    stopped = complete(client, extra=AS_IDS | {"stop_token_ids": [stop]}, logprobs=0, **options)
    choice = stopped.choices[0]
    assert (choice.finish_reason, choice.stop_reason, choice.token_ids) == ("stop", stop, [stop])


def test_a_field_that_is_not_honoured_is_refused_by_name(client):
    assert complete(client, n=1, stop=[], echo=False, user="a", max_tokens=0).choices[0].text == ""
    for name, value in [
        *(("n", 2), ("echo", True), ("stop", "a"), ("prompt_logprobs", 0), ("logprobs", -1)),
        *(("prompt", []), ("prompt", [1, 10**6]), ("prompt", [[1], [2]]), ("prompt", [1.5])),
        *(("logprob_token_ids", [1]), ("temperature", "1"), ("max_tokens", True)),
        *(("cache_salt", 1), ("ignore_eos", 1), ("stop_token_ids", [3])),
    ]:
        with pytest.raises(openai.BadRequestError, match=f"{name}: "):
            complete(client, extra={name: value})
    with pytest.raises(openai.BadRequestError, match="only /v1/completions works"):
        client.chat.completions.create(model="any", messages=[{"role": "user", "content": "a"}])
