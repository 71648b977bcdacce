"""An engine that says what a file tells it to: `scripted_engine.py FOLDER`.

Each `generate` reads FOLDER/script.json: `tokens` to say, and perhaps a way to misbehave. While
FOLDER/hold exists it stays in its prefill. Every request is added to FOLDER/requests.jsonl.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

folder = Path(sys.argv[1])
cancelled = set()


def send(request, **fields):
    os.write(1, json.dumps({"id": request["id"], **fields}).encode() + b"\n")


def generate(request):
    script = json.loads((folder / "script.json").read_text())
    send(request, event="prompt", reused=2, computed=0)
    while (folder / "hold").exists() and request["id"] not in cancelled:
        time.sleep(0.01)
    said = [] if request["id"] in cancelled else script["tokens"][: request["max_tokens"]]
    for token in said:
        send(request, event="token", token=token)
    if script.get("crash"):
        os._exit(3)
    finish = "stop" if said == script["tokens"] else "length"
    send(request, finish="cancelled" if request["id"] in cancelled else finish, tokens=said)


print("a stray line", flush=True)
for line in sys.stdin:
    with (folder / "requests.jsonl").open("a") as log:
        log.write(line)
    request = json.loads(line)
    if request["op"] == "open":
        send(request, protocol=1, vocab=129280, max_context=2000, can=["generate"])
    elif request["op"] == "cancel":
        cancelled.add(request["target"])
        send(request, cancelled=True)
    else:
        threading.Thread(target=generate, args=[request], daemon=True).start()
