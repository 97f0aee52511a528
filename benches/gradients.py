"""Check the gradients of an MLP, two CNNs and an attention block against JAX's. Exits 1 if one differs."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from training_jax import Arrays, network

PROGRAM = Path(__file__).parent / "training" / "gradients.tg"
# Of the largest element of a gradient.
TOLERANCE = 1e-5


def mlp(p: Arrays) -> Array:
    logits = jnp.tanh(jax.nn.relu(p["x"] @ p["w1"].T + p["b1"]) @ p["w2"].T) @ p["w3"].T
    return -(p["target"] * jax.nn.log_softmax(logits)).sum() / 32


def cnn(p: Arrays) -> Array:
    return jnp.sin(network(p["x"], p)).sum()


def strided(p: Arrays) -> Array:
    a = jax.nn.relu(lax.conv(p["x"], p["w"], (2, 2), "SAME"))
    pooled = lax.reduce_window(a, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "VALID")
    y = lax.conv_general_dilated(pooled, p["taps"][:, None], (1, 1), "SAME", feature_group_count=16)
    return (y**2).sum()


def attention(p: Arrays) -> Array:
    x = p["x"]
    normed = (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5) * p["gain"]
    q, k, v = jnp.einsum("tc,phdc->phtd", normed, p["qkv"])
    scores = jnp.where(jnp.tri(len(x), dtype=bool), q @ k.mT / 8**0.5, -jnp.inf)
    z = jnp.einsum("htd,chd->tc", jax.nn.softmax(scores) @ v, p["out"])
    return ((x + jax.nn.gelu(z, approximate=False)) ** 2).sum()


def worst_error(tg: str, loss: Callable[[Arrays], Array], options: list[str]) -> float:
    """The largest error of `tg`'s outputs against JAX's in `f64`."""
    chosen = [str(PROGRAM), "--pipeline", loss.__name__]
    info = json.loads(subprocess.check_output([tg, "info", *chosen, "--json"]))
    rng = np.random.default_rng(0)
    inputs = {
        port["name"]: rng.normal(0, 0.3, port["shape"]).astype(np.float32)
        for port in info["inputs"]
    }
    value, gradients = jax.value_and_grad(loss)(
        {name: jnp.asarray(x, jnp.float64) for name, x in inputs.items()}
    )
    expected = {"loss": value} | {f"d{name}": gradient for name, gradient in gradients.items()}
    with tempfile.TemporaryDirectory() as folder:
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
        subprocess.run(
            [tg, "run", *chosen, "--in-dir", folder, "--out-dir", folder, *options], check=True
        )
        pairs = [
            (np.load(f"{folder}/{port['name']}.npy"), expected[port["name"]])
            for port in info["outputs"]
        ]
    return float(
        np.max([np.abs(found - wanted).max() / np.abs(wanted).max() for found, wanted in pairs])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tg", default="target/release/tg")
    tg = parser.parse_args().tg
    jax.config.update("jax_enable_x64", True)
    errors = []
    for loss in [mlp, cnn, strided, attention]:
        for options in [[], ["--objective", "memory"], ["--no-fuse", "--isa", "portable"]]:
            errors.append(worst_error(tg, loss, options))
            print(f"{loss.__name__:10} {errors[-1]:.1e}  {' '.join(options)}")
    sys.exit(not np.max(errors) <= TOLERANCE)


if __name__ == "__main__":
    main()
