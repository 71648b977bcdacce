"""What `serve` makes of requests and of an engine's tokens. The engine is scripted."""

import contextlib
import http.client
import json
import shlex
import socket
import sys
import time
from pathlib import Path

import anthropic
import deepseek_recipe as recipe
import openai
import pytest
from chat_server import wait_until
from lockstep.chat.vocabulary import Vocabulary

DSML = recipe.SpecialToken.Dsml.default_str()
TOOL_CALL = f"""Which one?</think>I will look.

<{DSML} calls>
<{DSML} invoke name="read">
<{DSML} parameter name="path" string="true">Grüße.txt</{DSML} parameter>
<{DSML} parameter name="lines" string="false">3</{DSML} parameter>
</{DSML} invoke>
</{DSML} calls>"""
SCHEMA = {"type": "object"}
HELLO = {"model": "m", "max_tokens": 200, "messages": [{"role": "user", "content": "Hello"}]}
MESSAGES, COMPLETIONS = "/v1/messages", "/v1/chat/completions"


class Scripted:
    def __init__(self, lockstep, tokenizer, stack):
        self.folder, self.stack = lockstep.folder, stack
        self.lockstep, self.tokenizer = lockstep, tokenizer

    def start(self, *options, **variables):
        script = Path(__file__).with_name("scripted_engine.py")
        engine = "exec " + shlex.join([sys.executable, "-B", str(script), str(self.folder)])
        options = ("--tokenizer", self.tokenizer, "--engine", engine, *options)
        self.server = self.stack.enter_context(self.lockstep.serve(*options, **variables))
        self.anthropic = anthropic.Anthropic(base_url=self.server.url, api_key="k", max_retries=0)
        self.openai = openai.OpenAI(base_url=self.server.url + "/v1", api_key="k", max_retries=0)
        self.encode = recipe.Tokenizer.from_file(str(self.tokenizer)).encode
        self.say("Hi.")

    def say(self, text, **more):
        (self.folder / "script.json").write_text(json.dumps({"tokens": self.encode(text), **more}))

    def asked(self, op):
        lines = (self.folder / "requests.jsonl").read_text().splitlines()
        return [request for request in map(json.loads, lines) if request["op"] == op]

    def send(self, path, body, method="POST", **headers):
        connection = http.client.HTTPConnection(self.server.url.removeprefix("http://"))
        self.stack.callback(connection.close)
        connection.request(method, path, json.dumps(body) if type(body) is dict else body, headers)
        return connection

    def refusal(self, *request, **headers):
        response = self.send(*request, **headers).getresponse()
        body = json.load(response)
        assert (body.get("type") == "error") == request[0].startswith(MESSAGES)
        return response.status, body["error"]


@pytest.fixture
def scripted(lockstep, tokenizer):
    with contextlib.ExitStack() as stack:
        yield Scripted(lockstep, tokenizer, stack)


def test_a_tool_call_comes_out_as_one_in_both_apis_streamed_or_not(scripted):
    scripted.start("--thinking")
    scripted.say(TOOL_CALL)
    arguments = {"path": "Grüße.txt", "lines": 3}
    request = HELLO | {"tools": [{"name": "read", "input_schema": SCHEMA}]}
    with scripted.anthropic.messages.stream(**request) as stream:
        streamed = stream.get_final_message()
    for message in (streamed, scripted.anthropic.messages.create(**request)):
        thinking, text, call = message.content
        assert (thinking.thinking, text.text) == ("Which one?", "I will look.")
        assert (call.type, call.name, call.input) == ("tool_use", "read", arguments)
        assert (message.stop_reason, message.usage.cache_read_input_tokens) == ("tool_use", 2)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Three lines."}
    history = [
        {"role": "assistant", "content": streamed.content},
        {"role": "user", "content": [result | {"tool_use_id": streamed.content[2].id}]},
    ]
    scripted.anthropic.messages.create(**request | {"messages": HELLO["messages"] + history})
    # The next prompt begins with this one and its reply, so that the reply's anchor serves it.
    first, *_, second = (asked["tokens"] for asked in scripted.asked("generate"))
    said = first + scripted.encode(TOOL_CALL)
    assert second[: len(said)] == said

    function = {"name": "read", "parameters": SCHEMA}
    request = HELLO | {"tools": [{"type": "function", "function": function}]}
    with scripted.openai.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for completion in (streamed, scripted.openai.chat.completions.create(**request)):
        (choice,) = completion.choices
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", "I will look.")
        assert (call.function.name, json.loads(call.function.arguments)) == ("read", arguments)


def test_what_reaches_the_engine_and_how_replies_end(scripted):
    scripted.start("--seed", "9", "--max-tokens", "150")
    scripted.say("One, two. STOP three")
    message = scripted.anthropic.messages.create(**HELLO, stop_sequences=["STOP"])
    assert (message.content[0].text, message.stop_reason) == ("One, two. ", "stop_sequence")
    assert scripted.anthropic.messages.create(**HELLO).stop_reason == "end_turn"
    short = scripted.openai.chat.completions.create(
        **HELLO | {"max_tokens": 2}, temperature=0, top_p=0.5, seed=4, extra_body={"top_k": 7}
    )
    assert (short.choices[0].message.content, short.choices[0].finish_reason) == ("One,", "length")
    nearly_full = [{"role": "user", "content": "word " * 1900}]
    scripted.anthropic.messages.create(**HELLO | {"messages": nearly_full})
    usual, _, tuned, last = scripted.asked("generate")
    fields = ("max_tokens", "temperature", "top_p", "top_k", "seed")
    assert [usual.get(field) for field in fields] == [150, 1, 1, None, 9]
    assert [tuned[field] for field in fields] == [2, 0, 0.5, 7, 4]
    assert len(last["tokens"]) + last["max_tokens"] == 2000
    assert "noise" in scripted.anthropic.models.list().data[0].display_name
    assert len(scripted.openai.models.list().data) == 1

    # Claude Code begins its system prompt with a line that changes from request to request.
    for stamp in ("a", "b"):
        lines = (f"x-anthropic-billing-header: cch={stamp};", "You are an agent.")
        system = [
            {"type": "text", "text": t, "cache_control": {"type": "ephemeral"}} for t in lines
        ]
        scripted.anthropic.beta.messages.create(**HELLO, system=system, betas=["any"])
    *_, one, other = scripted.asked("generate")
    assert one["tokens"] == other["tokens"]


def test_what_the_apis_take_and_the_vendors_code_would_not(scripted):
    scripted.start()

    def prompt(path=MESSAGES, **changes):
        response = scripted.send(path, HELLO | changes).getresponse()
        assert response.status == 200, response.read()
        return scripted.asked("generate")[-1]["tokens"]

    def holds(tokens, text):
        part = scripted.encode(text)
        return any(tokens[i : i + len(part)] == part for i in range(len(tokens)))

    def schema(pattern):
        return {"type": "object", "properties": {"z": {"pattern": pattern}, "a": {}}}

    def tools(pattern, **more):
        return [{"name": "t", "description": "d", "input_schema": schema(pattern), **more}]

    def functions(pattern):
        return [{"type": "function", "function": {"name": "t", "parameters": schema(pattern)}}]

    # Only JavaScript knows the second pattern. The prompts differ in nothing else.
    plain, odd = scripted.encode(" zebra [a] zebra"), scripted.encode(" zebra [^] zebra")
    for path, make in ((MESSAGES, tools), (COMPLETIONS, functions)):
        usual = json.dumps(prompt(path, tools=make(" zebra [a] zebra")))
        expected = usual.replace(json.dumps(plain)[1:-1], json.dumps(odd)[1:-1])
        assert json.dumps(prompt(path, tools=make(" zebra [^] zebra"))) == expected != usual
    assert prompt(tools=tools("a", type="custom")) == prompt(tools=tools("a"))
    wanted = {"format": {"type": "json_schema", "schema": schema(" zebra")}}
    assert holds(prompt(output_config=wanted), " zebra")

    def history(*turns):
        return prompt(messages=HELLO["messages"] + [{"role": r, "content": c} for r, c in turns])

    empty = history(("assistant", ""), ("user", "a?"))
    assert history(("assistant", []), ("user", "a\ud83d")) == empty
    assert history(("assistant", [{"type": "redacted_thinking"}]), ("user", "a?")) == empty
    calls = [{"type": "tool_use", "id": n, "name": "t", "input": {}} for n in "ab"]
    results = [{"type": "tool_result", "tool_use_id": n, "content": n} for n in "ab"]
    spread = [("assistant", [call]) for call in calls] + [("user", [one]) for one in results]
    assert history(*spread) == history(("assistant", calls), ("user", results))


def test_a_tool_call_that_does_not_parse_is_never_one_without_arguments(scripted):
    scripted.start("--thinking")
    scripted.say(TOOL_CALL.replace(">3<", ">[1,<"))
    request = HELLO | {"tools": [{"name": "read", "input_schema": SCHEMA}]}
    status, error = scripted.refusal(MESSAGES, request)
    assert (status, "not valid JSON" in error["message"]) == (500, True)


def test_those_who_wait_are_told_of_a_shutdown(scripted):
    scripted.start("--parallel", "1")
    (scripted.folder / "hold").touch()
    running = scripted.send(MESSAGES, HELLO | {"stream": True}).getresponse()
    wait_until(lambda: scripted.asked("generate"))
    waiting = scripted.send(COMPLETIONS, HELLO)
    wait_until(lambda: scripted.server.requests() == 2)
    scripted.server.process.terminate()
    assert b"shutting down" in running.read().partition(b"event: error")[2]
    assert waiting.getresponse().status == 503
    assert scripted.server.process.wait() == 0
    assert len(scripted.asked("open")) == 1


def test_bad_requests_get_each_apis_own_error(scripted):
    scripted.start("--max-request", "64K")

    def saying(content):
        return HELLO | {"messages": [{"role": "user", "content": content}]}

    picture = {"type": "image", "source": {"type": "url", "url": scripted.server.url + "/a.png"}}
    linked = {"type": "image_url", "image_url": {"url": scripted.server.url + "/a.png"}}
    for path, image in ((MESSAGES, picture), (COMPLETIONS, linked)):
        for body, status, words in [
            (saying([image]), 400, "images are not supported"),
            (saying("word " * 2000), 400, "prompt is too long: 2005 tokens > 1999 maximum"),
            (saying("x" * 70_000), 413, "65,536 bytes"),
            (iter([b" " * 70_000]), 413, "65,536 bytes"),
            (HELLO | {"messages": 3}, 400, "expected a sequence"),
            (HELLO | {"temperature": 9}, 400, "temperature"),
            (HELLO | {"max_tokens": -1}, 400, "max_tokens: "),
            (HELLO | {"top_k": -1}, 400, "top_k"),
            ("{", 400, "not valid JSON"),
            (b"\xff", 400, "not valid JSON"),
            ("[]", 400, "JSON object"),
            ('{"a":' + "[" * 64 + "]" * 64 + "}", 400, "64 levels"),
            ("[" * 60_000, 400, "64 levels"),
        ]:
            got, error = scripted.refusal(path, body)
            assert (got, words in error["message"]) == (status, True), error
    assert (
        scripted.refusal(COMPLETIONS, saying("a " * 2000))[1]["code"] == "context_length_exceeded"
    )
    assert scripted.refusal(COMPLETIONS, HELLO | {"logprobs": True})[0] == 400
    assert scripted.refusal(MESSAGES + "/batches", HELLO)[1]["type"] == "not_found_error"
    assert scripted.refusal(MESSAGES, None, "GET")[0] == 405
    assert scripted.refusal(MESSAGES, HELLO, Origin="https://page.example")[0] == 403
    assert scripted.refusal(MESSAGES, HELLO, Host="page.example:8000")[0] == 403
    assert not scripted.asked("generate")
    assert "Traceback" not in scripted.server.log.read_text()
    marked = b"\xef\xbb\xbf" + json.dumps(HELLO, indent=1).replace("\n", "\r\n").encode()
    assert scripted.send(MESSAGES, marked).getresponse().status == 200


def test_a_long_prefill_gets_pings_a_full_queue_refuses_and_leaving_cancels(scripted):
    scripted.start("--parallel", "1", "--queue", "2", "--keep-alive", "0.02")
    (scripted.folder / "hold").touch()
    running = scripted.send(MESSAGES, HELLO)
    wait_until(lambda: scripted.asked("generate"))
    leaving, staying = (
        scripted.send(path, HELLO | {"stream": True}).getresponse()
        for path in (COMPLETIONS, MESSAGES)
    )
    assert (leaving.readline(), staying.readline()) == (b": ping\n", b"event: ping\n")
    assert scripted.refusal(MESSAGES, HELLO)[1]["type"] == "overloaded_error"
    assert scripted.refusal(COMPLETIONS, HELLO)[0] == 503
    assert scripted.send(MESSAGES + "/count_tokens", HELLO).getresponse().status == 200

    leaving.fp.raw._sock.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: scripted.server.requests() == 2)
    running.close()
    while b"message_start" not in staying.readline():
        pass
    first, _ = scripted.asked("generate")  # The one that left the queue never got to the engine.
    assert [request["target"] for request in scripted.asked("cancel")] == [first["id"]]
    while staying.readline() != b"event: ping\n":
        pass
    (scripted.folder / "hold").unlink()
    assert staying.read().endswith(b'data: {"type":"message_stop"}\n\n')


def test_a_client_that_leaves_at_once_keeps_no_place(scripted):
    scripted.start("--queue", "100")
    (scripted.folder / "hold").touch()
    for number in range(60):
        connection = scripted.send(MESSAGES, HELLO | {"stream": number % 3 == 0})
        time.sleep(number * 2e-5)
        connection.close()
    wait_until(lambda: scripted.server.requests() == 0)
    wait_until(lambda: len(scripted.asked("cancel")) == len(scripted.asked("generate")))


def test_an_engine_that_dies_is_an_error_in_the_stream_and_is_started_again(scripted):
    scripted.start()
    scripted.say("Half a", crash=True)
    with pytest.raises(anthropic.APIStatusError, match="without an answer"):
        list(scripted.anthropic.messages.create(**HELLO, stream=True))
    with pytest.raises(openai.APIError, match="without an answer"):
        list(scripted.openai.chat.completions.create(**HELLO, stream=True))
    assert scripted.refusal(MESSAGES, HELLO)[0] == 500
    scripted.say("Back.")
    assert scripted.anthropic.messages.create(**HELLO).content[0].text == "Back."


def test_a_key_is_needed_off_loopback_and_then_checked(lockstep, scripted):
    assert "needs --api-key" in lockstep.refusal("serve", "--host", "0.0.0.0")
    assert "its value is empty" in lockstep.refusal("serve", "--host", "")
    scripted.start(LOCKSTEP_API_KEY="k")
    assert scripted.anthropic.messages.create(**HELLO).content[0].text == "Hi."
    assert scripted.openai.chat.completions.create(**HELLO).choices[0].message.content == "Hi."
    assert scripted.refusal(MESSAGES, HELLO)[1]["type"] == "authentication_error"
    assert scripted.refusal(COMPLETIONS, HELLO, Authorization="Bearer kk")[0] == 401
    taken = scripted.server.url.rpartition(":")[2]
    assert "already in use" in lockstep.refusal("serve", "--port", taken)


def prompt_text(scripted):
    vocabulary = Vocabulary(scripted.tokenizer.read_text())
    return b"".join(map(vocabulary.bytes_of, scripted.asked("generate")[-1]["tokens"])).decode()


def test_a_last_message_of_the_assistant_is_continued(scripted):
    scripted.start()
    scripted.say(" there.")
    begun = HELLO | {"messages": [*HELLO["messages"], {"role": "assistant", "content": "Hi"}]}
    for thinking in ("disabled", "adaptive", "between_tools"):
        reply = scripted.anthropic.messages.create(**begun, thinking={"type": thinking})
        assert [block.text for block in reply.content if block.type == "text"] == [" there."]
        assert prompt_text(scripted).endswith("</think>Hi")
    scripted.say("\n\n42}")
    as_json = {"response_format": {"type": "json_object"}}
    begun["messages"][0] = {"role": "user", "content": "Some json"}
    reply = scripted.openai.chat.completions.create(**begun, **as_json)
    assert reply.choices[0].message.content == "\n\n42}"
    assert prompt_text(scripted).endswith("</think>Hi")


def test_one_tool_call_in_each_form_that_asks_for_it(scripted):
    scripted.start()
    calls = TOOL_CALL.partition("</think>")[2]
    scripted.say(calls.replace(f"</{DSML} calls>", calls.partition("calls>\n")[2]))
    function = {"name": "read", "parameters": SCHEMA}
    tools = [{"type": "function", "function": f} for f in (function, {"name": "unwanted"})]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools[:1]}}
    create = scripted.openai.chat.completions.create
    for parallel in (True, False):
        reply = create(**HELLO, tools=tools, parallel_tool_calls=parallel, tool_choice=allowed)
        assert len(reply.choices[0].message.tool_calls) == 1 + parallel
        assert "unwanted" not in prompt_text(scripted)
        with scripted.anthropic.messages.stream(
            **HELLO,
            tools=[{"name": "read", "input_schema": SCHEMA}],
            tool_choice={"type": "auto", "disable_parallel_tool_use": not parallel},
        ) as stream:
            blocks = stream.get_final_message().content
        assert [block.input["lines"] for block in blocks[1:]] == [3] * (1 + parallel)

    choice = create(**HELLO, functions=[function]).choices[0]
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    result = {"role": "function", "name": "read", "content": "three lines"}
    later = HELLO | {"messages": [*HELLO["messages"], choice.message, result]}
    deltas = [
        chunk.choices[0].delta for chunk in create(**later, functions=[function], stream=True)
    ]
    streamed = "".join(delta.function_call.arguments for delta in deltas if delta.function_call)
    assert streamed == choice.message.function_call.arguments
    assert "<tool_result>three lines" in prompt_text(scripted)


def test_lengths_seeds_usage_and_models_follow_the_apis(scripted):
    scripted.start()
    create = scripted.openai.chat.completions.create
    options = {"stream_options": {"include_usage": True}, "extra_body": {"ignore_eos": True}}
    *chunks, last = create(**HELLO, stream=True, seed=-1, **options)
    assert (last.choices, last.usage.completion_tokens) == ([], 2)
    assert [chunk.usage for chunk in chunks] == [None] * len(chunks)
    assert scripted.asked("generate")[-1].items() >= {"seed": 2**63 - 1, "stop_tokens": []}.items()
    empty = scripted.anthropic.messages.create(**HELLO | {"max_tokens": 0})
    assert (empty.content, empty.stop_reason, empty.usage.output_tokens) == ([], "max_tokens", 0)
    scripted.say("word " * 2000)
    for most, reason in ((5, "max_tokens"), (3000, "model_context_window_exceeded")):
        assert (
            scripted.anthropic.messages.create(**HELLO | {"max_tokens": most}).stop_reason == reason
        )
    listed = json.load(scripted.send("/v1/models/any", None, "GET").getresponse())
    assert anthropic.types.ModelInfo.model_validate(listed).max_input_tokens == 1999
    for field in ({"modalities": ["audio"]}, {"web_search_options": {}}, {"min_p": 0.1}):
        assert next(iter(field)) in scripted.refusal(COMPLETIONS, HELLO | field)[1]["message"]
