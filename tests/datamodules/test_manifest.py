import pytest

from datamodules.errors import AlignmentError, InputError
from datamodules.manifest import read_manifest, read_manifest_benchmark
from tests.face_files import names, shades, write_images, write_text

PLAIN = "path,identity,gender,age\nim/c.png,007,F,24\nim/a.png,7,M,NA\nim/b.png,7,M,30.5\n"
PAIRS = "path1,path2,label,fold\nim/a.png,im/b.png,1,1\nim\\c.png,./im/a.png,0,2\n"


@pytest.fixture
def manifest(tmp_path):
    write_images(tmp_path, ["im/a.png", "im/b.png", "im/c.png"])
    return lambda text=PLAIN, name="manifest.csv": write_text(tmp_path / name, text)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace("im/", "im\\"),
        PLAIN.replace("im/", "C:\\Users\\me\\im\\"),
        PLAIN.replace(",", ";").replace("30.5", "30,5").replace("24", "24,0"),
        "Faces\n\n" + PLAIN.replace("gender,age", " Gender ,AGE"),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(PLAIN.splitlines())),
    ],
)
def test_saved_forms_give_the_same_faces(manifest, text):
    faces = read_manifest_benchmark(manifest(text)).faces
    assert (shades(faces), names(faces.identity)) == ([2, 0, 1], ["007", "7", "7"])
    attributes = {name: names(labels) for name, labels in faces.attributes.items()}
    assert attributes == {"gender": ["F", "M", "M"], "age": ["24", None, "30.5"]}


def test_absolute_paths_mapped_columns_and_another_root(manifest, tmp_path):
    text = PLAIN.replace("path,identity,gender", "File,Subject,Sex")
    columns = {"path": "file", "identity": "subject", "group": "sex"}
    for path, root in (
        (manifest(text, "lists/a.csv"), tmp_path),
        (manifest(text.replace("im/", f"{tmp_path}/im/"), "lists/b.csv"), None),
    ):
        faces = read_manifest(path, root, columns=columns)
        assert (shades(faces), names(faces.group)) == ([2, 0, 1], ["F", "M", "M"])


def test_training_needs_one_chosen_group_for_every_face(manifest):
    with pytest.raises(InputError, match="Choose the one"):
        read_manifest(manifest())
    with pytest.raises(InputError, match="line 3: training groups faces by 'age'"):
        read_manifest(manifest(), attributes=["age"])
    assert read_manifest(manifest(), attributes=["gender", "age"]).group.names == ("F", "M")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("a.png", "z.png"), r"line 3: there is no image .*z\.png"),
        (PLAIN.replace("im/b.png", "./im/a.png"), r"line 4: im/a\.png is listed twice"),
        (PLAIN.replace("007", "NA"), "line 2: the column 'identity' holds 'NA'"),
        (PLAIN.replace("age", "x1"), "some landmark columns, but not y1"),
        ("path,identity\nim/a.png,1\n", "has no attribute"),
    ],
)
def test_faults(manifest, text, message):
    with pytest.raises(InputError, match=message):
        read_manifest_benchmark(manifest(text))


def test_pair_list(manifest):
    def read(text):
        return read_manifest_benchmark(manifest(), pairs_path=manifest(text, "pairs.csv")).pairs

    pairs = read(PAIRS)
    columns = [x.tolist() for x in (pairs.first, pairs.second, pairs.genuine, pairs.fold)]
    assert columns == [[1, 0], [2, 1], [True, False], [0, 1]]
    with pytest.raises(InputError, match="line 3: the label contradicts the manifest"):
        read(PAIRS.replace(",0,", ",1,"))
    with pytest.raises(InputError, match=r"line 2: 'im/z\.png' is not in the manifest"):
        read(PAIRS.replace("b.png", "z.png"))


def test_london(real_data, tmp_path):
    path = real_data / "london/manifest.csv"
    faces = read_manifest_benchmark(path).faces
    assert (len(faces), len(faces.identity.names), faces.identity.names[0]) == (204, 102, "001")
    assert names(faces.attributes["age"]).count(None) == 4
    bare = "\n".join(line.rsplit(",", 10)[0] for line in path.read_text().splitlines())
    with pytest.raises(AlignmentError, match="400×400 and has no landmarks"):
        read_manifest_benchmark(write_text(tmp_path / "bare.csv", bare), path.parent)
