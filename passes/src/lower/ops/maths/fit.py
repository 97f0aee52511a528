"""Fits the polynomials of the maths functions, and writes coefficients.rs beside this file.

Needs NumPy, SciPy and mpmath. Run `cargo fmt` afterwards.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np
from scipy import optimize, special

mp.mp.dps = 60
Real = Any
Function = Callable[[Real], Real]
Array = np.typing.NDArray[np.float64]
SINGLE, DOUBLE = 24, 53


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def parts(value: Real, widths: Sequence[int]) -> list[Real]:
    """Positive floats of so many bits each, whose sum is close to the value."""
    result = []
    for bits in widths[:-1]:
        result.append(mp.fadd(value, 0, prec=bits, rounding="d"))
        value -= result[-1]
    return [*result, rounded(value, widths[-1])]


def best_combination(basis: list[list[Real]], target: list[Real]) -> list[Real]:
    """Minimises the greatest difference by linear programming, refined until f64 is not the limit."""
    q, r = np.linalg.qr(np.array(basis, dtype=float))
    ones = np.ones((len(target), 1))
    solution = [mp.mpf(0)] * len(r)
    for _ in range(3):
        rest = np.array([y - mp.fdot(row, solution) for row, y in zip(basis, target)], dtype=float)
        scale = np.abs(rest).max()
        rows, limits = np.block([[q, -ones], [-q, -ones]]), np.r_[rest, -rest] / scale
        found = optimize.linprog([0] * len(r) + [1], rows, limits, bounds=(None, None)).x[:-1]
        solution = [old + step for old, step in zip(solution, np.linalg.solve(r, found * scale))]
    return solution


def minimax(
    f: Function,
    span: tuple[Real, Real],
    degree: int,
    bits: int,
    weight: Function | None = None,
    fixed: Sequence[float] = (),
) -> list[Real]:
    """Minimises the weighted error, by default the relative one.

    Each coefficient is rounded in turn, and the later ones are fitted again to make up for it.
    """
    low, high = map(mp.mpf, span)
    points = 200
    xs = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / (2 * points)) ** 2 for i in range(points)]
    ys = [f(x) for x in xs]
    weights = [weight(x) if weight else 1 / y for x, y in zip(xs, ys)]

    def chebyshev(x: Real) -> list[Real]:
        terms = [1, (2 * x - low - high) / (high - low)]
        while len(terms) <= degree:
            terms.append(2 * terms[1] * terms[-1] - terms[-2])
        return terms

    def best_term(k: int) -> Real:
        count = degree + 1 - k
        basis = [[w * x**k * term for term in chebyshev(x)[:count]] for x, w in zip(xs, weights)]
        return mp.fdot(
            best_combination(basis, [w * y for w, y in zip(weights, ys)]), chebyshev(0)[:count]
        )

    result = []
    for k in range(degree + 1):
        best = fixed[k] if k < len(fixed) else best_term(k)
        result.append(rounded(mp.mpf(best), bits))
        ys = [y - result[-1] * x**k for x, y in zip(xs, ys)]
    print(f"degree {degree}: {float(max(abs(w * y) for w, y in zip(weights, ys))):.2e}")
    return result


def of_square(f: Function) -> Function:
    return lambda z: f(mp.sqrt(z))


def level_off(
    f: Callable[[Array], Array], slope: float, limit: float, ends: tuple[float, float], degree: int
) -> list[list[float]]:
    """P and Q such that f is 2t / (1 + t²) for t = x P(x²) / Q(x²), by Lawson's reweighting.

    P has this degree and these first and last terms, and Q a degree more. A last term of 1 saves a
    multiplication, and constant terms just below a power of two are where floats round best.
    """
    p0, leading = ends
    x = limit * np.linspace(1e-3, 1, 400) ** 1.3
    y = f(x)
    slack = np.sqrt(1 - y * y)
    t = y / (1 + slack)
    q0 = float(np.float32(2 * p0 / slope))
    powers = np.vander(x * x, degree + 2, True)
    known, above, below = (
        x * (p0 + leading * powers[:, degree]),
        x[:, None] * powers[:, 1:degree],
        powers[:, 1:],
    )
    cut = degree - 1
    c = np.zeros(2 * degree)
    for _ in range(6):
        w = slack / t / np.abs(q0 + below @ c[cut:])
        c = np.linalg.lstsq(np.c_[above, -below * t[:, None]] * w[:, None], (q0 * t - known) * w)[0]

    def errors(c: Array, weights: Array) -> Array:
        t = (known + above @ c[:cut]) / (q0 + below @ c[cut:])
        return np.asarray(weights * (2 * t / (1 + t * t) / y - 1))

    # Where f is near 1 rounding errors are damped, which leaves more room for the fit's own.
    # At the limit it must round to 1.
    strictness = np.where(x < limit, 1 + slack, 4)
    w = np.ones_like(x)
    for _ in range(40):
        weights = 1e6 * strictness * np.sqrt(w)
        c = optimize.least_squares(errors, c, method="lm", x_scale="jac", args=(weights,)).x
        error = np.abs(errors(c, strictness))
        w *= error / error.max() + 1e-3
        w /= w.mean()
    print(f"degrees {degree} and {degree + 1}: {error.max():.2e}")
    return [[p0, *c[:cut], leading], [q0, *c[cut:]]]


def tables() -> list[tuple[str, str, list[Any]]]:
    half_ln2 = (-mp.ln2 / 2 - 1e-4, mp.ln2 / 2 + 1e-4)
    mantissas = (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1)
    ratios = (0, (3 - mp.sqrt(8)) ** 2)
    quarter, eighth = (0, (mp.pi / 2 + 1e-3) ** 2), (0, (mp.pi / 4 + 1e-2) ** 2)
    sinc, cos = of_square(mp.sinc), of_square(mp.cos)
    atanh = of_square(lambda s: 2 * mp.atanh(s) / s)
    atan = of_square(lambda t: mp.atan(t) / t)
    erf = of_square(lambda x: mp.erf(x) / x)

    def tail(f: Function, span: tuple[Real, Real], degree: int, bits: int) -> list[Real]:
        return minimax(f, span, degree, bits, fixed=[1])[1:]

    def expm1(degree: int, bits: int) -> list[Real]:
        return tail(lambda r: mp.expm1(r) / r, half_ln2, degree, bits)

    def erfc(t: Real) -> Real:
        a = (1 + 2 * t) / (1 - t)
        return mp.erfc(a) * mp.exp(a * a)

    def gauss(t: Real) -> Real:
        return mp.exp(-(((1 + 2 * t) / (1 - t)) ** 2))

    thirds = [rounded(mp.mpf(2) / 3, DOUBLE)]
    thirds.append(rounded(mp.mpf(2) / 3 - thirds[0], DOUBLE))
    return [
        ("LN_2_F32", "ln 2, as a sum", parts(mp.ln2, [16, SINGLE])),
        ("LN_2_F64", "ln 2, as a sum", parts(mp.ln2, [41, DOUBLE])),
        ("PI_F32", "π, as a sum", parts(+mp.pi, [SINGLE] * 2)),
        ("HALF_PI_F32", "π / 2, as a sum", parts(mp.pi / 2, [SINGLE] * 3)),
        ("HALF_PI_F64", "π / 2, as a sum", parts(mp.pi / 2, [DOUBLE] * 3)),
        ("TWO_THIRDS_F64", "2 / 3, as a sum", thirds),
        ("EXP_F32", "e^r", minimax(mp.exp, half_ln2, 5, SINGLE, fixed=[1])),
        ("EXPM1_F32", "(e^r - 1 - r) / r²", expm1(5, SINGLE)),
        ("EXPM1_F64", "(e^r - 1 - r) / r²", expm1(10, DOUBLE)),
        ("LOG_F32", "log(1 + f) / f", [1, *tail(lambda f: mp.log1p(f) / f, mantissas, 8, SINGLE)]),
        (
            "ATANH_F64",
            "(2 atanh s - 2s) / s³, of s²",
            minimax(atanh, ratios, 7, DOUBLE, fixed=[2])[1:],
        ),
        (
            "POW_LOG2_F32",
            "2 atanh s / (s ln 2), of s²",
            minimax(lambda z: atanh(z) / mp.ln2, ratios, 4, DOUBLE),
        ),
        ("POW_EXP2_F32", "2^r", minimax(lambda r: 2**r, (-0.5, 0.5), 7, DOUBLE, fixed=[1])),
        (
            "POW_ATANH_F64",
            "(2 atanh s - 2s - 2s³ / 3) / s⁵, of s²",
            minimax(
                lambda z: (atanh(z) - 2 - 2 * z / 3) / z**2, ratios, 6, DOUBLE, lambda z: z * z
            ),
        ),
        ("SIN_F32", "sin r / r, of r², up to π / 2", minimax(sinc, quarter, 4, SINGLE, fixed=[1])),
        (
            "COS_F32",
            "cos r, of r², up to π / 2",
            minimax(cos, quarter, 4, SINGLE, lambda z: 1, [1]),
        ),
        (
            "QUADRANT_SIN_F32",
            "sin r / r, of r², up to π / 4",
            minimax(sinc, eighth, 3, SINGLE, fixed=[1]),
        ),
        (
            "QUADRANT_COS_F32",
            "cos r, of r², up to π / 4",
            minimax(cos, eighth, 4, SINGLE, fixed=[1]),
        ),
        (
            "QUADRANT_SIN_F64",
            "sin r / r, of r², up to π / 4",
            minimax(sinc, eighth, 6, DOUBLE, fixed=[1]),
        ),
        (
            "QUADRANT_COS_F64",
            "cos r, of r², up to π / 4",
            minimax(cos, eighth, 7, DOUBLE, fixed=[1]),
        ),
        ("ATAN_F32", "(atan t - t) / t³, of t²", tail(atan, (0, 1), 8, SINGLE)),
        ("ATAN_F64", "(atan t - t) / t³, of t²", tail(atan, (0, 1), 19, DOUBLE)),
        ("TANH_F32", "P and Q of `level_off`", level_off(np.tanh, 1, 9.1, (1.875, 2.147e-4), 2)),
        (
            "ERF_F32",
            "P and Q of `level_off`",
            level_off(special.erf, 2 / np.sqrt(np.pi), 4.0, (499, 1), 3),
        ),
        ("ERF_F64", "erf x / x, of x²", minimax(erf, (0, 1), 11, DOUBLE)),
        (
            "ERFC_F64",
            "erfc x e^(x²), of (x - 1) / (x + 2)",
            minimax(erfc, (0, 0.625), 11, DOUBLE, gauss),
        ),
    ]


def literal(values: Sequence[Real]) -> str:
    return "[" + ", ".join(repr(float(value)) for value in values) + "]"


def main() -> None:
    lines = [
        "//! Constants and minimax polynomials, with the constant term first. Written by `fit.py`.",
        "",
        '#![expect(clippy::approx_constant, reason = "a fitted term is often near a known constant")]',
        "",
    ]
    for name, meaning, values in tables():
        if isinstance(values[0], list):
            kind, text = "[&[f64]; 2]", f"[&{literal(values[0])}, &{literal(values[1])}]"
        else:
            kind, text = f"[f64; {len(values)}]", literal(values)
        lines += [f"/// {meaning}.", f"pub const {name}: {kind} = {text};"]
    Path(__file__).with_name("coefficients.rs").write_text(
        "\n".join(lines) + "\n", encoding="utf-8"
    )


if __name__ == "__main__":
    main()
