"""Checks a model that has no KV cache: any function from all tokens to the logits of each."""

import argparse
import importlib
import os
import sys

from .. import serve_cacheless
from .installation import unusable


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "loader",
        metavar="MODULE:LOAD",
        help="LOAD takes a checkpoint's folder, and returns that function",
    )
    parser.add_argument("--max-context", type=int, help="the most tokens that fit in memory")
    options = parser.parse_args()
    module, _, function = options.loader.partition(":")
    sys.path.insert(0, os.getcwd())
    try:
        load = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        unusable(f"cannot find {options.loader} ({error}). Name it as in my_model:load")
    serve_cacheless(load, name=options.loader, max_context=options.max_context)


if __name__ == "__main__":
    main()
