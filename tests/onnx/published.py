"""Compares the networks of examples/models with timm and Transformers, on published weights.

It downloads about 1 GB from the Hugging Face hub, and needs the Python package.
"""

import sys
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from common import Array
from PIL import Image

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "examples" / "models"))

import classify
import generate
import similarity


def agree(what: str, found: Array, wanted: Array, tolerance: float) -> None:
    gap = float(np.abs(found - wanted).max())
    print(f"{what}: differs by at most {gap:.1e}", flush=True)
    assert found.shape == wanted.shape and gap <= tolerance


def check_classifier(
    network: str, reference: Callable[[torch.Tensor], torch.Tensor], sizes: list[tuple[int, int]]
) -> None:
    scene = Image.open(ROOT / "examples" / "scene.png").convert("RGB")
    for rows, columns in sizes:
        noise = np.random.default_rng(0).integers(0, 50, (rows, columns, 3))
        photo = (np.asarray(scene.resize((columns, rows))) * 0.8 + noise).astype(np.uint8)
        found = classify.classifier(network, None, rows, columns)(photo=photo)
        wanted = reference(torch.tensor(photo).permute(2, 0, 1)[None] / 255)[0].numpy()
        agree(f"{network} at {rows} x {columns}", found["logits"], wanted, 1e-3)
        assert found["classes"][0] == wanted.argmax()


def resized(image: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    return torch.nn.functional.interpolate(image, (rows, columns), mode="bilinear", antialias=True)


def check_resnet(network: str) -> None:
    model = timm.create_model(f"hf_hub:{classify.NETWORKS[network][0]}", pretrained=True).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))

    def reference(image: torch.Tensor) -> torch.Tensor:
        rows, columns = (n * 235 // min(image.shape[2:]) for n in image.shape[2:])
        top, left = (rows - 224) // 2, (columns - 224) // 2
        crop = resized(image, rows, columns)[..., top : top + 224, left : left + 224]
        return model((crop - mean) / std)

    check_classifier(network, reference, [(235, 300), (640, 427)])


def check_vit() -> None:
    model = transformers.ViTForImageClassification.from_pretrained(classify.NETWORKS["vit"][0])
    check_classifier(
        "vit",
        lambda image: model(resized(image, 224, 224) * 2 - 1).logits,
        [(224, 224), (300, 400)],
    )


def check_minilm() -> None:
    sentences = ["A cat sleeps.", "The kitten is napping.", "Stocks fell.", "", "word " * 400]
    tokenizer = transformers.AutoTokenizer.from_pretrained(similarity.MODEL)
    model = transformers.AutoModel.from_pretrained(similarity.MODEL)
    tokens = tokenizer(
        sentences, padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    totals = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
    found = similarity.meanings(sentences)
    agree("minilm", found, torch.nn.functional.normalize(totals).numpy(), 1e-5)
    assert found[0] @ found[1] > found[0] @ found[2] + 0.3


def check_gpt2() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(generate.MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(generate.MODEL)
    for text in ["The best way to learn a language is", "In 1969, the first people to"]:
        prompt = tokenizer(text, return_tensors="pt")
        tokens = model.generate(**prompt, max_new_tokens=60, do_sample=False)[0].tolist()
        given = prompt["input_ids"][0].tolist()
        wanted = [token for token in tokens[len(given) :] if token != generate.END_OF_TEXT]
        assert list(islice(generate.continuation(given), 60)) == wanted
        print(f"gpt2: the same {len(wanted)} tokens after {text!r}", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        check_resnet("resnet18")
        check_resnet("resnet50")
        check_vit()
        check_minilm()
        check_gpt2()
