"""Exports whole networks from PyTorch, with random weights and symbolic axes, and compares their outputs."""

import argparse
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers
from common import Refused, Wrong, run, run_imported

nn = torch.nn
F = nn.functional


def module(forward: Callable[..., Any], *parts: Any) -> Any:
    """A module that passes its parts to `forward`, before its input."""
    whole = nn.ModuleList(parts)
    whole.forward = lambda x: forward(*parts, x)
    return whole


def unet(down: Any, up: Any, mix: Any, x: Any) -> Any:
    low = F.silu(down(F.pad(x, (1, 1, 1, 1), mode="reflect")))
    smooth = F.interpolate(low, size=x.shape[2:], mode="bilinear")
    parts = [x, up(low), smooth, F.interpolate(low, scale_factor=2), F.pixel_shuffle(low, 2)]
    return mix(torch.cat(parts, 1))


def text(model: Any) -> Any:
    model.set_attn_implementation("eager")
    return module(lambda model, ids: model(input_ids=ids, attention_mask=ids.sign())[0], model)


SMALL: dict[str, Any] = {"vocab_size": 99, "num_hidden_layers": 2, "num_attention_heads": 4}
IMAGE, TOKENS, SERIES = (2, 3, 64, 64), (2, 13), (2, 11, 16)
# Each network, the shape of its input, and the axes of that which are symbolic.
NETWORKS: dict[str, tuple[Callable[[], Any], tuple[int, ...], list[int]]] = {
    "mobilenet": (lambda: timm.create_model("mobilenetv3_small_050"), IMAGE, [0, 2, 3]),
    "efficientnet": (lambda: timm.create_model("tf_efficientnet_lite0"), IMAGE, [0]),
    "convnext": (lambda: timm.create_model("convnext_atto", depths=(1, 1, 1, 1)), IMAGE, [0]),
    "vit": (lambda: timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2), IMAGE, [0]),
    "swin": (
        lambda: timm.create_model(
            "swin_tiny_patch4_window7_224",
            img_size=64,
            window_size=4,
            depths=(2, 2),
            num_heads=(3, 6),
        ),
        IMAGE,
        [0],
    ),
    "unet": (
        lambda: module(
            unet, nn.Conv2d(3, 8, 3, 2), nn.ConvTranspose2d(8, 4, 4, 2, 1), nn.GroupNorm(5, 25)
        ),
        IMAGE,
        [0, 2, 3],
    ),
    "lstm": (
        lambda: module(
            lambda m, x: m(x)[0], nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True)
        ),
        SERIES,
        [0, 1],
    ),
    "gru": (lambda: module(lambda m, x: m(x)[0][-1], nn.GRU(16, 8)), SERIES, [0, 1]),
    "bert": (
        lambda: text(transformers.BertModel(transformers.BertConfig(hidden_size=32, **SMALL))),
        TOKENS,
        [0, 1],
    ),
    "gpt2": (
        lambda: text(
            transformers.GPT2Model(transformers.GPT2Config(n_embd=32, use_cache=False, **SMALL))
        ),
        TOKENS,
        [0, 1],
    ),
    "llama": (
        lambda: text(
            transformers.LlamaModel(
                transformers.LlamaConfig(
                    hidden_size=32,
                    intermediate_size=64,
                    num_key_value_heads=2,
                    use_cache=False,
                    **SMALL,
                )
            )
        ),
        TOKENS,
        [0, 1],
    ),
}


def check(name: str, tg: str, folder: Path, dynamo: bool) -> None:
    make, shape, symbolic = NETWORKS[name]
    torch.manual_seed(0)
    network, file = make().eval(), folder / "model.onnx"
    x = torch.randint(1, 99, shape) if shape == TOKENS else torch.randn(shape)
    names = {"input_names": ["x"], "output_names": ["y"]}
    axes = {"x": {axis: f"n{axis}" for axis in symbolic}}
    torch.onnx.export(network, (x,), file, dynamo=dynamo, verbose=False, dynamic_axes=axes, **names)
    np.save(folder / "x.npy", x.numpy())
    wanted = {"y": network(x).detach().numpy()}
    atol = 1e-4 * float(np.abs(wanted["y"]).max())
    run(tg, file, folder, wanted, atol, [])
    run_imported(tg, file, folder, wanted, atol)
    run(
        tg,
        file,
        folder,
        wanted,
        atol,
        [f"--per-run=n{axis}={2 * shape[axis]}" for axis in symbolic],
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--tg", default="tg")
    parser.add_argument("--dynamo", action="store_true", help="use the newer exporter")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    failed = 0
    with tempfile.TemporaryDirectory() as temporary:
        for name in args.networks:
            folder = Path(args.keep or temporary, name)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                check(name, args.tg, folder, args.dynamo)
                print(f"{name}: ok", flush=True)
            except (Refused, Wrong) as error:
                failed += 1
                print(f"{name}: {error}", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
