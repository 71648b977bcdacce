"""The server's tokens are the vendor's, and a later turn costs only its new text."""

import random
import threading

import deepseek_recipe as recipe
from lockstep.chat import tokenising
from lockstep.chat.model import Model
from lockstep.chat.settings import Setup

SPECIAL = [recipe.SpecialToken.Bos.default_str(), "</think>", "<|EOT|>"]
PARTS = [
    "the",
    " word",
    " Grüße",
    "  ",
    "\n",
    " 12345",
    "7",
    "\u3002",
    "'s",
    ".",
    " 模型",
    "\r\n",
    "\t",
    *SPECIAL,
]


def test_pieces_give_the_vendors_tokens(tokenizer, monkeypatch):
    monkeypatch.setattr(tokenising, "PIECE_CHARACTERS", 64)
    monkeypatch.setattr(tokenising, "MOST_TOKENS_KEPT", 5000)
    model = Model(Setup("", "", "", preset=False, tokenizer=str(tokenizer), thinking=False))
    vendors = recipe.DeepseekV41Encoding().with_tokenizer(model.tokenizer)
    draw = random.Random(0)
    messages = []
    for turn in range(30):
        text = "".join(draw.choices(PARTS, k=draw.choice([0, 1, 5, 400])))
        kinds = [
            recipe.SystemMessage,
            recipe.UserMessage,
            recipe.AssistantMessage,
            recipe.ToolMessage,
        ]
        messages.append(draw.choice(kinds)(text))
        conversation = recipe.Conversation(messages, thinking_mode=turn % 2 == 0)
        assert model.encode(conversation) == vendors.encode(conversation)
        assert model.encode_text(text) == model.tokenizer.encode(text)


def test_only_new_text_is_tokenised_and_never_waits_for_a_long_piece():
    lengths, entered, release = [], threading.Event(), threading.Event()

    def encode(text):
        lengths.append(len(text))
        if text.startswith("!"):
            entered.set()
            release.wait(60)
        return list(text.encode())

    encoder = tokenising.PiecewiseEncoder(encode)
    text = " ".join(random.Random(0).choices(["one", "two", "three"], k=100_000))
    encoder(text)
    other = threading.Thread(target=encoder, args=["!" * 100_000])
    other.start()
    entered.wait(60)
    lengths.clear()
    assert encoder(text + " more") == list(f"{text} more".encode())
    assert other.is_alive()
    release.set()
    assert sum(lengths) < tokenising.PIECE_CHARACTERS + 100
