"""How often two random parts of one real group are said to differ.

python -m benchmarks.damv_false_alarms MODEL FACES_DIR CACHE.pt

CACHE.pt is the file of true weights that damv_fidelity.py leaves.
"""

import argparse

import numpy as np

from benchmarks.damv_fidelity import SOURCES, Bench
from mitigate.explain.settings import ExplainSettings
from mitigate.explain.summary import summarise

MAP_SIZE = 32
PERMUTATIONS = 199


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, parents=[SOURCES])
    parser.add_argument("--trials", type=int, default=300)
    options = parser.parse_args()
    bench = Bench(options.model, options.faces, options.cache)
    faces = bench.faces
    rows = np.flatnonzero(faces.group.codes == faces.group.counts().argmax())
    coarse = bench.maps({"largest": rows})
    people, random = faces.identity.codes[rows], np.random.default_rng(0)
    for share in (0.5, 0.1):
        flagged = []
        for seed in range(options.trials):
            everyone = random.permutation(np.unique(people))
            inside = np.isin(people, everyone[: int(share * len(everyone))])
            parts = {"part": rows[inside], "rest": rows[~inside]}
            settings = ExplainSettings(reference="rest", permutations=PERMUTATIONS, seed=seed)
            found = summarise(coarse, parts, faces.identity, {}, MAP_SIZE, settings)[1]["part"]
            flagged.append((found.p_value <= settings.level, found.regions.any()))
        by_p, by_region = np.sum(flagged, axis=0)
        print(f"{share:.0%} against the rest: p {by_p}, regions {by_region} of {options.trials}")


if __name__ == "__main__":
    main()
