"""Where the examples find a model's files."""

from pathlib import Path

from huggingface_hub import hf_hub_download

HERE = Path(__file__).parent


def find(model: str, name: str) -> Path:
    """A file of `model`, which is a folder or else a name on the Hugging Face hub."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))
