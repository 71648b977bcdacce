"""Runs llama.cpp's converter: `python llama_convert.py SOURCE ARGUMENTS`.

The converter recognises a tokenizer by a hash of its output, and refuses a synthetic one. This
script names the pre-tokeniser in that case. Only text passes through a pre-tokeniser, and lockstep
sends token ids. The interpreter needs the converter's packages, and not lockstep's.
"""

import importlib
import runpy
import sys
from pathlib import Path


def main() -> None:
    source = Path(sys.argv[1])
    sys.path[0] = str(source)
    text_model = importlib.import_module("conversion.base").TextModel
    recognise = text_model.get_vocab_base_pre

    def recognise_or_name(model: object, tokenizer: object) -> object:
        try:
            return recognise(model, tokenizer)
        except NotImplementedError:
            return "deepseek-v3"

    text_model.get_vocab_base_pre = recognise_or_name
    sys.argv[:2] = [str(source / "convert_hf_to_gguf.py")]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
