"""Draws the table that the benchmark prints: chart.py docs/benchmarks.md docs/performance.svg"""

import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLUMNS = 10
RATIO = 6


def read_ratios(page: Path) -> dict[str, list[float]]:
    ratios: dict[str, list[float]] = {}
    for line in page.read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        if len(cells) == COLUMNS and cells[RATIO][0].isdigit():
            ratios.setdefault(cells[0], []).append(float(cells[RATIO]))
    return ratios


def main() -> None:
    page, picture = map(Path, sys.argv[1:])
    ratios = read_ratios(page)
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rushlight"})
    figure, axes = plt.subplots(figsize=(8, 0.32 * len(ratios) + 1), layout="constrained")
    for row, cases in enumerate(ratios.values()):
        axes.scatter(cases, [row] * len(cases), s=14, color="tab:blue", alpha=0.45, linewidths=0)
        mean = statistics.geometric_mean(cases)
        axes.scatter(mean, row, s=160, color="black", marker="|")
        axes.annotate(f"{mean:.1f}x", (1.01, row), xycoords=axes.get_yaxis_transform(), va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5x", "1x", "2x", "4x", "8x", "16x"])
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the fastest peer's: each case, and their geometric mean")
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
