"""Checks NeMo Automodel's DeepSeek V4.1, a training model that has no KV cache."""

import argparse
import json
from functools import partial
from importlib.metadata import version
from pathlib import Path

from ..cacheless import Forward, serve_cacheless
from ..session import RefusedError
from .installation import importing, unusable

with importing("NeMo Automodel's DeepSeek V4.1", "'nemo-automodel>=0.7'"):
    import torch
    from nemo_automodel.components.models.common import BackendConfig
    from nemo_automodel.components.models.deepseek_v41.config import DeepseekV41Config
    from nemo_automodel.components.models.deepseek_v41.model import DeepseekV41ForCausalLM
    from safetensors.torch import load_file

# The model's own defaults need a GPU.
PLAIN_BACKEND = {"attn": "sdpa", "linear": "torch", "experts": "torch", "dispatcher": "torch"}
# Except with tilelang, attention holds a score for each pair of tokens. These take about 5 GiB.
DENSE_CONTEXT = 8192
# NeMo has parameters for these only beside a vision tower, and its own loader passes over them too.
IMAGE_DELIMITERS = {"model.image_start", "model.image_end", "model.image_newline"}


def load(backend: BackendConfig, device: str, folder: Path) -> Forward:
    """NeMo's from_pretrained needs a GPU, so this uses its state dict adapter directly."""
    config = DeepseekV41Config.from_pretrained(folder, name_or_path=str(folder))
    model = DeepseekV41ForCausalLM(config, backend=backend)
    tensors: dict[str, torch.Tensor] = {}
    for path in folder.glob("*.safetensors"):
        tensors |= load_file(path)
    missing, unused = model.load_state_dict(model.state_dict_adapter.from_hf(tensors), strict=False)
    if missing or set(unused) - IMAGE_DELIMITERS:
        raise RefusedError(f"NeMo finds no {missing[:3]}, and has no place for {unused[:6]}")
    model.to(device).eval()

    def forward(tokens: list[int]) -> object:
        with torch.no_grad():
            return model(torch.tensor([tokens], device=device)).logits

    return forward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--backend",
        type=json.loads,
        default={},
        metavar="JSON",
        help=f"fields of NeMo's BackendConfig, which replace those of {json.dumps(PLAIN_BACKEND)}",
    )
    parser.add_argument(
        "--max-context",
        type=int,
        help=f"the most tokens that fit in memory; {DENSE_CONTEXT} unless attn is tilelang",
    )
    options = parser.parse_args()
    try:
        backend = BackendConfig(**PLAIN_BACKEND | options.backend)
    except (TypeError, ValueError) as error:
        unusable(f"--backend: {error}. Give a JSON object with fields of NeMo's BackendConfig")
    serve_cacheless(
        partial(load, backend, options.device),
        name=f"nemo-automodel {version('nemo-automodel')}",
        max_context=options.max_context or (None if backend.attn == "tilelang" else DENSE_CONTEXT),
    )


if __name__ == "__main__":
    main()
