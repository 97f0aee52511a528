"""Ranks sentences by how close their meaning is to that of the first."""

import argparse

import numpy as np
import tegula
from files import HERE, find
from numpy.typing import NDArray
from tokenizers import Tokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LONGEST = 256


def meanings(sentences: list[str], model: str = MODEL) -> NDArray[np.float32]:
    tokenizer = Tokenizer.from_file(str(find(model, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.enable_truncation(LONGEST)
    weights = find(model, "model.safetensors")
    encode = tegula.compile(HERE / "minilm.tg", {"LENGTH": LONGEST}, weights=weights)
    tokens = (np.array(tokenizer.encode(sentence).ids, np.int32) for sentence in sentences)
    return np.stack([encode(tokens=each)["meaning"] for each in tokens])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    parser.add_argument("--model", default=MODEL, help="a folder or a name on the hub")
    args = parser.parse_args()

    vectors = meanings([args.query, *args.sentences], args.model)
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], args.sentences), reverse=True):
        print(f"{score:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
