"""lockstep's worker behind a filter, as another engine: `proxy_engine.py PROGRAM OPTION...`."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("program")
parser.add_argument("--can", type=lambda text: text.split(","), help="all that it offers")
parser.add_argument("--name", default="proxy")
parser.add_argument("--refuse-probes", action="store_true")
parser.add_argument("--least-layers", type=int, default=0, help="it refuses fewer")
parser.add_argument("--log", type=argparse.FileType("a"), help="gets each request")
parser.add_argument("--wears-out", type=int, help="after so many resets it feeds tokens backwards")
options = parser.parse_args()


def is_refused(model):
    if "/probes/" not in model:
        return False
    shape = json.loads(Path(model, "config.json").read_text())["text_config"]
    return options.refuse_probes or shape["num_hidden_layers"] < options.least_layers


worker = subprocess.Popen(
    [options.program, "worker"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
)
resets = 0
for line in sys.stdin:
    request = json.loads(line)
    resets += request["op"] == "reset"
    if options.wears_out is not None and resets > options.wears_out and "tokens" in request:
        request["tokens"].reverse()
    if options.log:
        print(line, end="", file=options.log, flush=True)
    if is_refused(request.get("model", "")):
        reply = {"id": request["id"], "error": "unsupported shape"}
    else:
        print(json.dumps(request), file=worker.stdin, flush=True)
        reply = json.loads(worker.stdout.readline())
    if "can" in reply:
        reply |= {"name": options.name, "can": options.can or reply["can"]}
    print(json.dumps(reply), flush=True)
