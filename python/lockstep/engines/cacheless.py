"""Checks a model that has no KV cache: any function from all tokens to the logits of each."""

import argparse
import importlib
import os
import sys
from pathlib import Path
from typing import NoReturn

from ..cacheless import Forward, serve_cacheless
from .installation import unusable


def lacks_package(error: ImportError) -> NoReturn:
    unusable(f"{sys.executable} cannot import what your model needs ({error}). Install that")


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
    except ImportError as error:
        if error.name and not f"{module}.".startswith(f"{error.name}."):
            lacks_package(error)
        unusable(f"cannot find {options.loader} ({error}). Name it as in my_model:load")
    except (AttributeError, TypeError, ValueError) as error:
        unusable(f"cannot find {options.loader} ({error}). Name it as in my_model:load")

    def load_or_end(folder: Path) -> Forward:
        try:
            forward: Forward = load(folder)
        except ModuleNotFoundError as error:
            lacks_package(error)
        return forward

    serve_cacheless(load_or_end, name=options.loader, max_context=options.max_context)


if __name__ == "__main__":
    main()
