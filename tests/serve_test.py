"""`serve` with the real engine, through the official clients."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import anthropic
import openai
import pytest
from chat_server import wait_until

GUARD = 256
SYSTEM = " ".join(f"Rule {i}: be careful." for i in range(200))
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


class Said(NamedTuple):
    reply: object
    prompt_tokens: int
    cached: int


class AnthropicChat:
    """Noise calls no tool, so a call is added to each reply."""

    def __init__(self):
        self.messages = [{"role": "user", "content": "Read the files."}]

    def ask(self, server):
        client = anthropic.Anthropic(base_url=server.url, api_key="dummy", max_retries=0)
        request = {
            "model": "claude-any",
            "system": SYSTEM,
            "messages": self.messages,
            "tools": [{"name": "read", "description": "Reads a file", "input_schema": SCHEMA}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        }
        with client.messages.stream(**request, max_tokens=12) as stream:
            message = stream.get_final_message()
        total = message.usage.input_tokens + message.usage.cache_read_input_tokens
        assert client.messages.count_tokens(**request).input_tokens == total
        return Said(message.content[0].thinking, total, message.usage.cache_read_input_tokens)

    def go_on(self, reply, turn):
        call = {"type": "tool_use", "id": f"c{turn}", "name": "read", "input": {"path": f"{turn}"}}
        result = {"type": "tool_result", "tool_use_id": f"c{turn}", "content": "line\n" * 40 * turn}
        thinking = {"type": "thinking", "thinking": reply, "signature": "any"}
        self.messages += [
            {"role": "assistant", "content": [thinking, call]},
            {"role": "user", "content": [result]},
        ]


class OpenAiChat:
    def __init__(self):
        self.messages = [
            {"role": "developer", "content": SYSTEM},
            {"role": "user", "content": "Read the files."},
        ]

    def ask(self, server):
        client = openai.OpenAI(base_url=server.url + "/v1", api_key="dummy", max_retries=0)
        chunks = list(
            client.chat.completions.create(
                model="gpt-any",
                messages=self.messages,
                tools=[{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
                max_completion_tokens=12,
                stream=True,
                stream_options={"include_usage": True},
            )
        )
        usage = chunks[-1].usage
        assert 0 < usage.completion_tokens <= 12
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
        return Said(text, usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens)

    def go_on(self, reply, turn):
        function = {"name": "read", "arguments": f'{{"path": "{turn}"}}'}
        call = {"id": f"c{turn}", "type": "function", "function": function}
        self.messages += [
            {"role": "assistant", "content": reply, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{turn}", "content": "line\n" * 40 * turn},
        ]


def has_ended(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    return True


@pytest.mark.parametrize("make_chat", [AnthropicChat, OpenAiChat])
def test_ten_turns_hit_and_so_does_the_next_after_a_kill(lockstep, tokenizer, make_chat):
    chat, turns = make_chat(), []

    def take_turn(server):
        said = chat.ask(server)
        assert said.reply
        if turns:
            before = turns[-1].prompt_tokens
            assert before - GUARD <= said.cached <= before + 12 < said.prompt_tokens
        turns.append(said)

    with lockstep.serve("--tokenizer", tokenizer) as server:
        for turn in range(1, 11):
            take_turn(server)
            chat.go_on(turns[-1].reply, turn)
        engine = server.engine()
        server.process.kill()
        wait_until(lambda: has_ended(engine))
    assert turns[0].cached == 0
    assert "noise" in server.log.read_text()
    with lockstep.serve("--tokenizer", tokenizer) as restarted:
        take_turn(restarted)
    elsewhere = str(lockstep.folder / "empty")
    with lockstep.serve("--tokenizer", tokenizer, DSV41_PREFIX_CACHE_DIR=elsewhere) as cold:
        assert chat.ask(cold) == turns[-1]._replace(cached=0)


def test_eight_at_once_get_what_they_would_alone_while_others_hang_up(lockstep, tokenizer):
    def stream(server, number, text, tokens):
        client = anthropic.Anthropic(base_url=server.url, api_key="dummy", max_retries=0)
        messages = [{"role": "user", "content": f"{number} {text}"}]
        return client.messages.create(
            model="m", system=SYSTEM, messages=messages, max_tokens=tokens, stream=True
        )

    def whole(server, number):
        events = stream(server, number, "Go.", 30)
        return "".join(e.delta.text for e in events if e.type == "content_block_delta")

    def hang_up(server, number):
        # In a prefill or in a reply, either of which would take minutes.
        text, seen = (
            ("word " * 900_000, "message_start") if number == 1 else ("Go.", "content_block_delta")
        )
        with stream(server, number, text, 300_000) as events:
            next(event for event in events if event.type == seen)

    with lockstep.serve("--tokenizer", tokenizer, DSV41_PREFIX_ANCHOR_MAX="0") as fresh:
        alone = {number: whole(fresh, number) for number in (0, 2, 3, 5, 6)}
    assert len(set(alone.values())) == 5
    with lockstep.serve("--tokenizer", tokenizer) as server, ThreadPoolExecutor(8) as pool:
        assert whole(server, 6) == alone[6]
        together = [pool.submit(whole if n in alone else hang_up, server, n) for n in range(8)]
        assert [job.result() for job in together] == [alone.get(n) for n in range(8)]
        wait_until(lambda: server.requests() == 0 and server.engine_is_idle())
        assert "total=90" not in server.log.read_text()  # The long prefill never came to its end.

        os.kill(server.engine(), signal.SIGKILL)
        wait_until(lambda: "ended" in server.log.read_text())
        assert whole(server, 0) == alone[0]
    assert server.process.returncode == 0
