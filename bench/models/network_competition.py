"""How many of VNN-COMP 2021's MNIST instances `model_risk` decides, from their ONNX files, on one thread.

Each instance is one call with a `time_limit`. The search does not depend on that limit, so a run also gives
the counts for shorter ones. It fails if a verdict contradicts the one that alpha,beta-CROWN published.
"""

import argparse
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import certify
from bench import data
from bench.measuring import hardware, print_table, result_path, timed

SHORT_LIMIT = 10.0
SHARE_OF_THE_SEARCH = 0.85
"""`model_risk` keeps the rest of a limit for other attacks."""


def verdict(instances: dict[str, np.ndarray], number: int, seconds: float) -> str:
    name = str(instances["network"][number])
    shape = (1, 28, 28) if name.startswith("Convnet") else (784,)
    low, high = (instances[end][number].reshape(shape) for end in ("low", "high"))
    result = certify.model_risk(
        data.DATA_FOLDER / "vnncomp2021" / name,
        (low + high)[None] / 2,
        instances["label"][[number]],
        certify.Threat(float((high - low).max()), bounds=(low, high)),
        time_limit=seconds,
        n_jobs=1,
        progress=False,
    )
    return "safe" if result.safe[0] else "attacked" if result.attacked[0] else "undecided"


def lines(instances: dict[str, np.ndarray], networks: list[str], limit: float) -> Iterator[list[object]]:
    with result_path("network_competition.csv").open("w", buffering=1) as log:
        print("instance,network,published,verdict,seconds", file=log)
        for name in networks:
            numbers, found, took = np.flatnonzero(instances["network"] == name), [], []
            for number in numbers:
                seconds, answer = timed(partial(verdict, instances, number, limit), clock=time.monotonic)
                published = instances["published"][number]
                print(f"{number},{name},{published},{answer},{seconds:.2f}", file=log)
                if {answer, published} == {"safe", "attacked"}:
                    raise SystemExit(f"Instance {number} is {answer} here, but was published as {published}.")
                found.append(answer)
                took.append(seconds)
            is_decided = np.array(found) != "undecided"
            is_quick = np.array(took) <= SHARE_OF_THE_SEARCH * SHORT_LIMIT
            counts = [
                found.count("safe"),
                found.count("attacked"),
                (is_decided & is_quick).sum(),
                is_decided.sum(),
            ]
            yield [name, len(numbers), *counts, (instances["published"][numbers] != "undecided").sum()]


def main() -> None:
    try:
        instances = data.load("vnncomp2021/instances")
    except FileNotFoundError:
        print("Skipped: the data folder has no vnncomp2021/instances.npz.")
        return
    names = list(dict.fromkeys(instances["network"].tolist()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--cpu-clock", action="store_true", help="count CPU seconds, on a busy machine")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.cpu_clock:
        time.monotonic = time.process_time
    verdict(instances, int(np.argmax(instances["published"] == "attacked")), 1)  # Loads the libraries.
    print(f"{hardware()}; torch {torch.__version__}")
    limits = [f"Decided in {seconds:g} s" for seconds in (min(SHORT_LIMIT, options.seconds), options.seconds)]
    header = ["Network", "Instances", "Safe", "Attacked", *limits, "By alpha,beta-CROWN"]
    print_table(header, lines(instances, options.networks, options.seconds))


if __name__ == "__main__":
    main()
