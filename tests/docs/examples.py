"""Tiny stand-ins for the data sets and files that the docs take the reader to have."""

import csv
import shutil
from itertools import combinations

import cv2
import numpy as np

from datamodules.images import load_images
from datamodules.synthetic import synthetic_faces
from tests.calibrators.people import biased_faces, same_group_pairs, scored
from tests.face_files import write_text
from tests.recordio_writer import write_bupt_recordio

# A command that mentions LFW gets the genders.
RACES, GENDERS = ("Caucasian", "African"), ("Male", "Female")
PEOPLE, PHOTOS, SIZE = 20, 4, 16

SCORE_FILES = ["scores.csv", "before.csv", "after.csv"]
SCORE_FILES += ["balanced50.csv", "balanced34.csv", "global50.csv", "global34.csv"]
EMBEDDING_FILES = ["faces.npz", "others.npz", "lfw-embeddings.npz"]
# What these leave in the reader's folder is there for every page.
MADE = """
mitigate train benchmark=none damv=null out=RUN_DIR
mitigate calibrate model=RUN_DIR benchmark=rfw benchmark.rfw.root=DIR \
    calibrator=ethical_module out=CALIBRATION_DIR
mitigate export model=RUN_DIR out=exported
"""


def data_sets(folder, groups):
    """By reader, the settings that point it at a generated set, whatever path a page gives."""
    train, test = folder / "train", folder / "test"
    _write_people(train, groups, seed=0)
    people = _write_people(test / "data", groups, seed=1)
    for group in groups:
        names = [name for (own, name) in people if own == group]
        lines = [f"{name}\t{a}\t{a + 1}" for name in names for a in (1, 3)]
        lines += [f"{a}\t1\t{b}\t2" for a, b in combinations(names, 2)]
        write_text(test / "txts" / group / f"{group}_pairs.txt", "\n".join(lines))
    files = [(*person, file) for person, own in people.items() for file in own]
    rows = [{"path": file, "identity": name, "group": group} for group, name, file in files]
    _write_table(test / "data" / "manifest.csv", rows)
    _write_table(test / "bfw-datatable.csv", _bfw_rows(files))
    manifest = {"path": test / "data" / "manifest.csv"}
    return {
        "read_folder": {"root": train},
        "read_bupt": {"root": train, "group_codes": groups},
        "read_recordio": {"root": write_bupt_recordio(folder / "records", 48, PHOTOS, SIZE)},
        "read_manifest": manifest,
        "synthetic_faces": {"people": [24, 12, 10, 8], "images_per_person": 4, "image_size": SIZE},
        "read_folder_benchmark": {"root": test / "data"},
        "read_manifest_benchmark": manifest,
        "read_rfw": {"root": test},
        "read_bfw": {"root": test},
        "synthetic_benchmark": {"people_per_group": 20, "images_per_person": 2, "image_size": SIZE},
    }


def arrays(seed=0):
    faces = biased_faces(seed, people=40)
    person, kind = faces.identity.codes, faces.attributes["kind"].codes
    return {
        "embeddings": faces.embeddings.numpy(),
        "identity": np.array(faces.identity.names)[person],
        "gender": np.array(GENDERS)[kind],
        "ethnicity": np.array(RACES)[person % 2],
    }


def write_files(folder):
    for seed, name in enumerate(EMBEDDING_FILES):
        np.savez(folder / name, **arrays(seed))
    for place, name in enumerate(SCORE_FILES):
        faces = biased_faces(0, people=40, noise=0.7 + 0.05 * place)
        pairs = same_group_pairs(faces, limit=3000)
        person, kind = faces.identity.codes, faces.attributes["kind"].codes
        rows = [
            {"score": score, "label": int(person[a] == person[b]), "group": GENDERS[kind[a]]}
            | {"identity1": f"p{person[a]}", "identity2": f"p{person[b]}"}
            for score, a, b in zip(
                scored(faces, pairs).score, pairs.first, pairs.second, strict=True
            )
        ]
        _write_table(folder / name, rows)


def keep_model(folder):
    shutil.move(folder / "exported" / "model.onnx", folder)
    shutil.rmtree(folder / "exported")


def _write_people(root, groups, seed):
    faces = synthetic_faces([PEOPLE] * 4, PHOTOS, SIZE, seed)
    images = load_images(faces, np.arange(len(groups) * PEOPLE * PHOTOS), SIZE)
    people = {}
    for row, image in enumerate(images):
        group, name = groups[faces.group.codes[row]], f"m.0{seed}x{row // PHOTOS}"
        file = f"{group}/{name}/{name}_{row % PHOTOS + 1:04}.jpg"
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_bytes(cv2.imencode(".jpg", image)[1])
        people.setdefault((group, name), []).append(file)
    return people


def _bfw_rows(files):
    rows = []
    for place, pair in enumerate(zip(files, files[2:], strict=False)):
        rows.append({"fold": place % 5 + 1, "label": int(pair[0][1] == pair[1][1])})
        for side, (group, _, file) in enumerate(pair, start=1):
            rows[-1] |= {f"p{side}": file, f"att{side}": group, f"e{side}": group, f"g{side}": "F"}
    return rows


def _write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
