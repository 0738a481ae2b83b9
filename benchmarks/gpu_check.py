"""Check that a GPU's fits agree with the CPU's, and time both.

python benchmarks/gpu_check.py
"""

import argparse
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory
from typing import NamedTuple

import jax
import numpy as np

import pmclick as pc

# One case for each kind of likelihood: the model, its log, the method and a share of the pages.
CASES = {
    "pbm": ("pbm", "position", "svi", 1),
    "ubm": ("ubm", "ubm", "svi", 1),
    "dbn": ("dbn", "dbn", "svi", 1),
    "cmma": ("cmma", "ads", "svi", 1),
    "frm": ("frm", "frm", "svi", 1),
    "unified": ("unified", "ads_with_organic", "svi", 0.2),
    "nuts": ("pbm", "position", "mcmc", 0.005),
}
SAMPLING = {"svi": {}, "mcmc": {"chains": 2, "warmup": 50, "draws": 130}}
# In posterior standard deviations, beyond the gap between two seeds on the CPU.
TOLERANCE = 0.1


class Fitted(NamedTuple):
    ctr: np.ndarray
    sd: np.ndarray
    seconds: float

    def gap(self, other: "Fitted") -> float:
        return np.sqrt(np.mean(((other.ctr - self.ctr) / self.sd) ** 2))


def fits(platforms: str | None, case: str, pages: int, seeds: tuple[int, ...]) -> list[Fitted]:
    """Fit once for each seed. The first fit compiles."""
    jax.config.update("jax_platforms", platforms)
    model, story, method, share = CASES[case]
    pages = round(pages * share)
    train, test = getattr(pc.simulate, story)(pages + 2000).log.split(2000 / (pages + 2000))
    results = []
    with TemporaryDirectory() as os.environ["PMCLICK_CACHE"]:
        for seed in seeds:
            began = time.perf_counter()
            fit = pc.MODELS[model]().fit(train, method, seed, **SAMPLING[method])
            seconds = time.perf_counter() - began
            results.append(Fitted(*fit.predict(test)[["ctr", "sd"]].to_numpy().T, seconds))
    return results


def in_new_process(function, *arguments):
    # Each run has JAX, and the device's memory, to itself.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def default_platform() -> str:
    return jax.default_backend()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pages", type=int, default=1_000_000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--allow-cpu", action="store_true", help="to try the script itself")
    options = parser.parse_args()
    if in_new_process(default_platform) == "cpu" and not options.allow_cpu:
        sys.exit("JAX sees no GPU. Install pmclick with its cuda extra.")

    print("case      GPU gap  seed gap  repeats  CPU: first, second  GPU: first, second")
    failed = []
    for case in options.cases:
        cpu = in_new_process(fits, "cpu", case, options.pages, (0, 1))
        gpu = in_new_process(fits, None, case, options.pages, (0, 0))
        gap, by_seed, repeats = cpu[0].gap(gpu[0]), cpu[0].gap(cpu[1]), gpu[0].gap(gpu[1]) == 0
        times = "".join(f"{fit.seconds:8.1f} s" for fit in cpu + gpu)
        print(f"{case:8} {gap:8.3f} {by_seed:9.3f} {repeats!s:>8}{times}", flush=True)
        failed += [case] * (not (gap < by_seed + TOLERANCE and repeats))
    if failed:
        sys.exit(f"The GPU disagrees with the CPU, or with itself, in: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
