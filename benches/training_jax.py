"""JAX's side of `training.py` and `gradients.py`.

As a program it times one model's training step: training_jax.py mlp|cnn VARIANT SECONDS
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512"

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

jax.config.update("jax_cpu_enable_async_dispatch", False)

Arrays = dict[str, Array]
Step = Callable[[Any], Any]


def cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def network(rows: Array, p: Arrays, layout: str = "NCHW") -> Array:
    """The network of `examples/digits`. With channels last, its weights are in another order."""
    first = layout == "NCHW"
    x = (rows[:, :64] / 16).reshape((-1, 1, 8, 8) if first else (-1, 8, 8, 1))
    for w, b in [(p["w1"], p["b1"]), (p["w2"], p["b2"])]:
        w = w.reshape((len(b), -1, 3, 3) if first else (3, 3, -1, len(b)))
        x = lax.conv_general_dilated(
            x, w, (1, 1), "SAME", None, None, (layout, "OIHW" if first else "HWIO", layout)
        )
        x = jax.nn.gelu(x + (b[:, None, None] if first else b), approximate=False)
    x = (
        x.reshape(-1, 32, 4, 2, 4, 2).mean((3, 5))
        if first
        else x.reshape(-1, 4, 2, 4, 2, 32).mean((2, 4))
    )
    return x.reshape(-1, 512) @ p["w3"].reshape(10, 512).T + p["b3"]


def mlp_step(rng: np.random.Generator, variant: str) -> tuple[Step, Any]:
    """As `training/mlp.tg`. The variant says which axis of a weight is the output."""
    x, labels = rng.random((128, 784), np.float32), rng.integers(0, 10, 128, np.int32)
    layers = [
        (rng.normal(0, (2 / k) ** 0.5, (n, k)), np.zeros(n))
        for n, k in [(512, 784), (512, 512), (10, 512)]
    ]
    params = [(jnp.asarray(w if variant == "rows" else w.T), jnp.asarray(b)) for w, b in layers]

    def loss(params: Any, x: Array, labels: Array) -> Array:
        for at, (w, b) in enumerate(params):
            x = (jax.nn.relu(x) if at else x) @ (w.T if variant == "rows" else w) + b
        return cross_entropy(x, labels)

    def step(state: Any, x: Array, labels: Array) -> Any:
        params, velocity, _ = state
        value, gradient = jax.value_and_grad(loss)(params, x, labels)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, gradient)
        return jax.tree.map(lambda w, v: w - 0.001 * v, params, velocity), velocity, value

    compiled, data = jax.jit(step, donate_argnums=0), (jnp.asarray(x), jnp.asarray(labels))
    return lambda state: compiled(state, *data), (
        params,
        jax.tree.map(jnp.zeros_like, params),
        jnp.zeros(()),
    )


def cnn_step(rng: np.random.Generator, variant: str) -> tuple[Step, Any]:
    """As `examples/digits/train.tg`, but given its batch. The variant is the layout of images."""
    rows = np.c_[rng.integers(0, 17, (64, 64)), rng.integers(0, 10, 64)].astype(np.float32)
    sizes = {"w1": 144, "b1": 16, "w2": 4608, "b2": 32, "w3": 5120, "b3": 10}
    params = {name: jnp.asarray(rng.normal(0, 0.1, size)) for name, size in sizes.items()}

    def loss(params: Arrays, rows: Array) -> Array:
        return cross_entropy(network(rows, params, variant), rows[:, 64].astype(jnp.int32))

    def step(state: Any, rows: Array) -> Any:
        params, mean, square, count, _ = state
        value, gradient = jax.value_and_grad(loss)(params, rows)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, square, gradient)
        pace, scale = (
            0.01 * jnp.maximum(1 - count / 600, 0.01) / (1 - 0.9**count),
            lax.rsqrt(1 - 0.999**count),
        )
        params = jax.tree.map(
            lambda w, m, s: w - pace * m / (jnp.sqrt(s) * scale + 1e-8), params, mean, square
        )
        return params, mean, square, count + 1, value

    compiled, data = jax.jit(step, donate_argnums=0), jnp.asarray(rows)
    moments = [jax.tree.map(jnp.zeros_like, params) for _ in range(2)]
    return lambda state: compiled(state, data), (params, *moments, jnp.ones(()), jnp.zeros(()))


def main() -> None:
    model, variant, seconds = sys.argv[1:]
    step, state = {"mlp": mlp_step, "cnn": cnn_step}[model](np.random.default_rng(0), variant)
    state = step(step(state))
    times: list[float] = []
    end = time.perf_counter() + float(seconds)
    while len(times) < 10 or time.perf_counter() < end:
        before = time.perf_counter()
        state = step(state)
        state[-1].block_until_ready()
        times.append(time.perf_counter() - before)
    assert np.isfinite(state[-1])
    print(1e3 * min(times), 1e3 * float(np.median(times)))


if __name__ == "__main__":
    main()
