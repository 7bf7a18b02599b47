"""Prints dense/src/simd/math/coefficients.rs, to be formatted by rustfmt. Needs mpmath."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpmath import mp

mp.dps = 120
Real = Any
NODES = 160

HEADER = """\
//! Written by `scripts/fit_polynomials.py`.
//!
//! Each is a least-squares fit on Chebyshev nodes, weighted by its effect on the relative error of
//! the final result. The coefficients are rounded one by one, and the rest fitted again each time.

use super::Polynomial;"""


@dataclass
class Fit:
    """A function on an interval. Each pair holds a value for f32 and one for f64."""

    name: str
    doc: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    high: tuple[Real, Real]
    terms: tuple[int, int]


def nodes(low: Real, high: Real) -> list[Real]:
    return [low + (high - low) * mp.sinpi((k + 0.5) / (2 * NODES)) ** 2 for k in range(NODES)]


def solve(columns: list[list[Real]], target: list[Real], digits: int) -> list[Real]:
    """The factors of `digits` bits that bring the sum of the columns closest to the target."""
    gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
    rest = mp.matrix([mp.fdot(column, target) for column in columns])
    factors = []
    for k in range(len(columns)):
        best = mp.lu_solve(gram[k:, k:], rest[k:, 0])[0]
        with mp.workprec(digits):
            factors.append(+best)
        rest -= gram[:, k] * factors[-1]
    return factors


def polynomial(fit: Fit, which: int, digits: int) -> list[Real]:
    points = [(x, fit.weight(x)) for x in nodes(fit.low, fit.high[which])]
    columns = [[weight * x**k for x, weight in points] for k in range(fit.terms[which])]
    return solve(columns, [weight * fit.function(x) for x, weight in points], digits)


def normal_tail(high: float, degree: int, digits: int) -> tuple[list[Real], list[Real]]:
    """P and Q with P / Q = f. Each round fits P - f Q, weighted by the last round's 1 / P."""
    xs = [4 * t / (1 - t) for t in nodes(0, mp.mpf(high) / (high + 4))]
    values = [mp.ncdf(-x) * mp.exp(x * x / 2) for x in xs]
    above, below = [mp.mpf(0.5)], [mp.mpf(1)]
    for _ in range(5):
        points = [(x, f, 1 / mp.polyval(above[::-1], x)) for x, f in zip(xs, values, strict=True)]
        columns = []
        for k in range(1, degree + 1):
            columns.append([-weight * f * x**k for x, f, weight in points])
            columns.append([weight * x**k for x, _, weight in points])
        factors = solve(columns[:-1], [weight * (f - 0.5) for _, f, weight in points], digits)
        above, below = [above[0], *factors[1::2]], [below[0], *factors[::2]]
    return above, below


def odd_rest(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def show(name: str, doc: str, single: list[Real], double: list[Real]) -> None:
    short, long = [float(mp.nstr(c, 9)) for c in single], [float(c) for c in double]
    print(f"\n/// {doc}\npub(super) const {name}: Polynomial =")
    print(f"Polynomial {{ f32: &{short}, f64: &{long} }};")


# The intervals of exp, sin and cos allow for a reduction that picks the second nearest multiple.
FITS = [
    Fit(
        "EXP",
        "e^x = 1 + x + x² P(x), for |x| up to ln(2) / 2.",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: abs(x) + 0.02,
        mp.mpf(-0.3468),
        (0.3468, 0.3468),
        (5, 11),
    ),
    Fit(
        "SINH",
        "sinh x = x + x³ P(x²), for |x| up to 1.",
        odd_rest(mp.sinh),
        lambda z: z,
        0,
        (1, 1),
        (4, 7),
    ),
    Fit(
        "LOG",
        "2 atanh x = 2x + x³ P(x²), for |x| up to 3 - √8.",
        lambda z: 2 * odd_rest(mp.atanh)(z),
        lambda z: z,
        0,
        (0.02944, 0.02944),
        (3, 7),
    ),
    Fit(
        "LONG_LOG",
        "2 atanh x = 2x + 2x³ / 3 + x⁵ P(x²), for |x| up to 3 - √8, with ten more bits.",
        lambda z: 2 * (odd_rest(mp.atanh)(z) - mp.mpf(1) / 3) / z,
        lambda z: z * z,
        0,
        (0.02944, 0.02944),
        (3, 8),
    ),
    Fit(
        "SIN",
        "sin x = x + x³ P(x²), for |x| up to a little over π / 4.",
        odd_rest(mp.sin),
        lambda z: z,
        0,
        (0.72, 0.62),
        (3, 6),
    ),
    Fit(
        "COS",
        "cos x = 1 + x² P(x²), for |x| up to a little over π / 4.",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        0,
        (0.72, 0.62),
        (4, 7),
    ),
    Fit(
        "ASIN",
        "asin x = x + x³ P(x²), for |x| up to 1 / 2.",
        odd_rest(mp.asin),
        lambda z: z,
        0,
        (0.25, 0.25),
        (5, 12),
    ),
    Fit(
        "ATAN",
        "atan x = x + x³ P(x²), for |x| up to √2 - 1.",
        odd_rest(mp.atan),
        lambda z: z,
        0,
        (0.1716, 0.1716),
        (4, 11),
    ),
    Fit(
        "ERF",
        "-ln(1 - erf x) = x + x P(x), from 0 to 4 in `f32` and to 6 in `f64`.",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        0,
        (4, 6),
        (9, 23),
    ),
]


def main() -> None:
    print(HEADER)
    for fit in FITS:
        show(fit.name, fit.doc, polynomial(fit, 0, 24), polynomial(fit, 1, 53))
    single, double = normal_tail(14.5, 5, 24), normal_tail(39, 10, 53)
    doc = "Φ(-x) = e^(-x² / 2) P(x) / Q(x), from 0 to where that underflows. This is P."
    show("TAIL_NUMERATOR", doc, single[0], double[0])
    show("TAIL_DENOMINATOR", "The Q of [`TAIL_NUMERATOR`].", single[1], double[1])


if __name__ == "__main__":
    main()
