"""Run the papers' experiments: print each one's tables, save its results and draw its plot."""

import argparse
from pathlib import Path

from tools.experiments.catalogue import EXPERIMENTS
from tools.experiments.panels import load, save
from tools.experiments.tasks import FASHION

RESULTS = Path(__file__).parent / "results"
PLOTS = Path(__file__).parents[2] / "docs" / "img"


def main() -> None:
    from tools.experiments.plots import draw  # which needs Matplotlib, unlike the tests

    parser = argparse.ArgumentParser(prog="python -m tools.experiments", description=__doc__)
    parser.add_argument("name", choices=[*EXPERIMENTS, "all"], help="all shares the fitted models")
    parser.add_argument("--replot", action="store_true", help="use the saved results")
    options = parser.parse_args()
    for name in EXPERIMENTS if options.name == "all" else [options.name]:
        if not options.replot:
            save(EXPERIMENTS[name](FASHION), RESULTS / f"{name}.json")
        panels = load(RESULTS / f"{name}.json")
        print(*panels, sep="\n", flush=True)
        draw(panels, PLOTS / f"{name}.png")


if __name__ == "__main__":
    main()
