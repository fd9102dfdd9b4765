"""RFW (Wang et al. 2019), and any benchmark in its layout."""

from pathlib import Path

import numpy as np

from datamodules.faces import Benchmark
from datamodules.folder import read_folder
from datamodules.labels import Pairs
from datamodules.listing import list_folder


def read_rfw(root: str | Path, attribute: str = "group", aligned: bool | None = None) -> Benchmark:
    faces = read_folder(root, attribute, aligned=aligned)
    paths = (Path(faces.source.name(number)) for number in faces.numbers)
    row = {(path.parts[-3], path.stem): i for i, path in enumerate(paths)}
    pairs = []
    for path in list_folder(root).find("_pairs.txt"):
        lines = [line.split() for line in path.read_text().splitlines()]
        for i, words in enumerate(lines):
            a, m, b, n = words if len(words) == 4 else (*words[:2], *words[::2])
            first, second = (
                row[path.parent.name, f"{name}_{int(k):04}"] for name, k in ((a, m), (b, n))
            )
            pairs.append((first, second, a == b, i * 10 // len(lines)))
    first, second, genuine, fold = np.array(pairs).T
    return Benchmark(faces, Pairs(first, second, genuine.astype(bool), fold))
