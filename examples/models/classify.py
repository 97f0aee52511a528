"""Names what is in a photo."""

import argparse
import json
from pathlib import Path

import numpy as np
import tegula
from files import HERE, find
from PIL import Image, ImageOps

# Each network's weights on the hub, its source, and its dims.
NETWORKS: dict[str, tuple[str, str, dict[str, int]]] = {
    "resnet18": ("timm/resnet18.a1_in1k", "resnet.tg", {"DEPTH": 18}),
    "resnet50": ("timm/resnet50.a1_in1k", "resnet.tg", {"DEPTH": 50}),
    "vit": ("google/vit-base-patch16-224", "vit.tg", {}),
}


def classifier(network: str, model: str | None, rows: int, columns: int) -> tegula.Pipeline:
    published, source, dims = NETWORKS[network]
    weights = find(model or published, "model.safetensors")
    return tegula.compile(HERE / source, {"H": rows, "W": columns, **dims}, weights=weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--network", choices=NETWORKS, default="resnet18")
    parser.add_argument("--model", help="a folder or a name on the hub, with model.safetensors")
    parser.add_argument(
        "--labels",
        default=NETWORKS["vit"][0],
        help="a folder or a name on the hub, with a config.json that names ImageNet's classes",
    )
    args = parser.parse_args()

    photo = np.asarray(ImageOps.exif_transpose(Image.open(args.photo)).convert("RGB"))
    best = classifier(args.network, args.model, photo.shape[0], photo.shape[1])(photo=photo)
    labels = json.loads(find(args.labels, "config.json").read_bytes())["id2label"]
    for number, chance in zip(best["classes"], best["chances"], strict=True):
        print(f"{chance:6.1%}  {labels[str(number)]}")


if __name__ == "__main__":
    main()
