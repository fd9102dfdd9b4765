"""Writes RecordIO as MXNet and insightface's `face2rec2` do."""

import struct
from pathlib import Path

import cv2
import numpy as np

MAGIC = struct.pack("<I", 0xCED7230A)


def pack(labels, payload=b""):
    """A list of labels follows the header. A single number goes inside it."""
    if isinstance(labels, list):
        return struct.pack(f"<IfQQ{len(labels)}f", len(labels), 0, 0, 0, *labels) + payload
    return struct.pack("<IfQQ", 0, labels, 0, 0) + payload


def frame(data):
    cuts = []
    at = data.find(MAGIC)
    while at >= 0:
        if at % 4 == 0:
            cuts.append(at)
        at = data.find(MAGIC, at + 1)
    starts, ends = [0, *(cut + 4 for cut in cuts)], [*cuts, len(data)]
    kinds = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    return b"".join(
        MAGIC + struct.pack("<I", kind << 29 | end - start) + data[start:end] + bytes(-end % 4)
        for kind, start, end in zip(kinds, starts, ends, strict=True)
    )


def write_records(root, records):
    """`records` yields (key, packed data)."""
    root = Path(root)
    root.mkdir(parents=True, exist_ok=True)
    with (root / "train.rec").open("wb") as rec, (root / "train.idx").open("w") as index:
        for key, data in records:
            index.write(f"{key}\t{rec.tell()}\n")
            rec.write(frame(data))
    return root


def write_bupt_recordio(root, identities, images_per_identity, size=112):
    """BUPT's release: four races in equal runs, and a race list. 64 pictures are used in turn."""
    patterns = np.random.default_rng(0).integers(0, 256, (64, 6, 6, 3), dtype=np.uint8)
    pictures = [cv2.imencode(".jpg", cv2.resize(x, (size, size)))[1].tobytes() for x in patterns]
    count = identities * images_per_identity

    def records():
        for image in range(count):
            yield image + 1, pack([image // images_per_identity, 1], pictures[image % 64])
        yield 0, pack([count + 1, count + 1 + identities])
        for person in range(identities):
            first = 1 + person * images_per_identity
            yield count + 1 + person, pack([first, first + images_per_identity])

    root = write_records(root, records())
    (root / "property").write_text(f"{identities},{size},{size}")
    with (root / "train_balancedface.lst").open("w") as file:
        for person in range(identities):
            for image in range(images_per_identity):
                file.write(f"m.0{person:05x}/{image}.jpg\t{person}\t{person * 4 // identities}\n")
    return root
