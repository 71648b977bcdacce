"""A script of your own around a ready adapter: mlx-lm, with snapshots only on request."""

import argparse

import lockstep
from lockstep.engines.mlx_lm import MlxLm, MlxLmWithSnapshots

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshots", action="store_true", help="offer mlx-lm's cache files")
    lockstep.serve(MlxLmWithSnapshots if parser.parse_args().snapshots else MlxLm)
