"""The wheel's command `lockstep`. The build puts the program beside this file."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin/lockstep"
    os.environ.setdefault("LOCKSTEP_PYTHON", sys.executable)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the program would too.
    os.execv(program, [str(program), *sys.argv[1:]])
