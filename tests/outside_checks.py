"""What the tests of `check --engine` share."""

import shlex
import sys
from pathlib import Path

from peer_edits import PEER
from peer_faults import REPORTED


def variant(name):
    """The command of a variant of the NumPy engine."""
    script = Path(__file__).with_name("peer_variants.py")
    script = PEER / "reported_faults.py" if name in REPORTED else script
    return shlex.join([sys.executable, "-B", str(script), name])


def proxy(lockstep, *options):
    script = Path(__file__).with_name("proxy_engine.py")
    return shlex.join([sys.executable, "-B", str(script), lockstep.program, *map(str, options)])


def adapter(name, *arguments):
    """The command of a ready adapter."""
    package = f"PYTHONPATH={PEER.parent.parent / 'python'}"
    module = f"lockstep.engines.{name}"
    return shlex.join(["env", package, sys.executable, "-B", "-m", module, *map(str, arguments)])


def check(lockstep, engine, *options, **more):
    return lockstep.report("--engine", engine, *options, OPENBLAS_NUM_THREADS="1", **more)


def first_failure(report):
    return next(case for case in report["cases"] if case["status"] == "fail")
