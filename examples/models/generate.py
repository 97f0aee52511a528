"""Continues a text, always with the likeliest token."""

import argparse
from collections.abc import Iterator
from itertools import islice

import tegula
from files import HERE, find
from tokenizers import Tokenizer

MODEL = "distilbert/distilgpt2"
CONTEXT = 1024
END_OF_TEXT = 50256


def continuation(prompt: list[int], model: str = MODEL) -> Iterator[int]:
    """The tokens that follow, until the text ends or the context is full."""
    step = tegula.compile(HERE / "gpt2.tg", weights=find(model, "model.safetensors"))
    *earlier, token = prompt[-(CONTEXT - 1) :] or [END_OF_TEXT]
    for each in earlier:
        step(token=each)
    for _ in range(CONTEXT - len(earlier)):
        token = int(step(token=token)["likeliest"])
        if token == END_OF_TEXT:
            return
        yield token


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=40, help="the most to add")
    parser.add_argument("--model", default=MODEL, help="a folder or a name on the hub")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(find(args.model, "tokenizer.json")))
    tokens = islice(continuation(tokenizer.encode(args.prompt).ids, args.model), args.tokens)
    print(args.prompt + tokenizer.decode(list(tokens)))


if __name__ == "__main__":
    main()
