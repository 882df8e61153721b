"""Times LayerSpectra against PyTorch with delve, NumPy and scikit-learn, and prints Markdown tables.

Run it on an otherwise idle machine, with `make bench DATA=DIRECTORY`.
"""

import argparse

from benchmarks.speed import latency, measures, scale, training, whole_run
from benchmarks.speed.harness import add_arguments, open_harness

PARTS = {
    "whole": whole_run.benchmark_whole_run,
    "training": training.benchmark_epoch,
    "tracking": training.benchmark_tracking,
    "sampling": training.benchmark_sampling,
    "probes": measures.benchmark_probes,
    "spectra": measures.benchmark_spectra,
    "growth": scale.benchmark_growth,
    "memory": scale.benchmark_memory,
    "waits": latency.benchmark_latency,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add_arguments(parser, device="cpu", images=10_000, epochs=5, repeats=3)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="benchmarks to run")
    options = parser.parse_args()
    with open_harness(parser, options) as harness:
        for part in options.parts:
            PARTS[part](harness)


if __name__ == "__main__":
    main()
