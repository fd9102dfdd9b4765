import gzip

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.errors import InputError
from mitigate.inputs.scores import read_matchers, read_scores

PLAIN = """score,label,group,fold,identity1,identity2
0.75,1,Asian,1,007,007
-0.125,0,Asian,1,007,7
0.5,1,Black,2,b,b
0.25,0,Black,2,b,c
"""
BFW = """fold,p1,p2,label,id1,id2,att1,att2,vgg16,resnet50,senet50,a1,a2,g1,g2,e1,e2,sphereface
1,asian_females/n1/1.jpg,asian_females/n1/2.jpg,1,0,0,asian_females,asian_females,.8,.7,.6,AF,AF,F,F,A,A,.5
2,asian_females/n1/1.jpg,white_males/n2/1.jpg,0,0,1,asian_females,white_males,.4,.3,.2,AF,WM,F,M,A,W,.1
"""


@pytest.fixture
def save(tmp_path):
    def write(text, name="scores.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return path

    return write


def words(sides):
    return [[side.names[code] if code >= 0 else None for code in side.codes] for side in sides]


def assert_is_plain(pairs):
    assert pairs.score.tolist() == [0.75, -0.125, 0.5, 0.25]
    assert pairs.genuine.tolist() == [True, False, True, False]
    assert words(pairs.attributes["group"]) == [["Asian", "Asian", "Black", "Black"]] * 2
    assert words(pairs.identities) == [["007", "007", "b", "b"], ["007", "7", "b", "c"]]
    assert pairs.fold.tolist() == [0, 0, 1, 1]
    assert not pairs.negated_distances


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , ").replace("score", "SCORE").replace("identity", "Identity "),
        "Scores of May\n\n" + PLAIN.replace("0.5,", ",,,,,\n\n0.5,"),
        PLAIN.replace(",1,A", ",genuine,A").replace(",0,", ",Impostor,").replace(",1,B", ",True,B"),
        PLAIN.replace("0,Black", "0,black "),
    ],
)
def test_reads_files_as_people_save_them(save, text):
    assert_is_plain(read_scores(save(text)))


def test_reads_gzip_and_parquet(save, tmp_path):
    assert_is_plain(read_scores(save(PLAIN, "scores.csv.gz")))
    duckdb.read_csv(str(save(PLAIN))).write_parquet(str(tmp_path / "scores.parquet"))
    assert_is_plain(read_scores(tmp_path / "scores.parquet"))


@settings(max_examples=5)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=50))
def test_scores_keep_every_bit(tmp_path_factory, scores):
    path = tmp_path_factory.mktemp("scores") / "scores.csv"
    path.write_text("score,label,group\n" + "".join(f"{score!r},1,a\n" for score in scores))
    assert read_scores(path).score.tolist() == scores


def test_maps_columns(save):
    path = save(PLAIN.replace("score,label,group", "Cosine,same,race"))
    assert_is_plain(
        read_scores(path, columns={"score": "cosine", "label": "same", "group": "race"})
    )


@pytest.mark.parametrize(
    ("header", "columns"), [("distance", {}), ("score", {"distance": "score"})]
)
def test_distances_are_negated(save, header, columns):
    pairs = read_scores(save(PLAIN.replace("score", header)), columns=columns)
    assert pairs.negated_distances
    assert pairs.score.tolist() == [-0.75, 0.125, -0.5, -0.25]


def test_an_attribute_labels_the_pair_or_each_face(save):
    path = save("score,label,Gender,race1,race2\n.5,0,F,x,y\n.6,1,NA,y,y\n")
    attributes = read_scores(path, ["gender", "race"]).attributes
    assert words(attributes["gender"]) == [["F", None], ["F", None]]
    assert words(attributes["race"]) == [["x", "y"], ["y", "y"]]


@pytest.mark.parametrize("names", [("a.csv", "b.csv.gz"), ("a/scores.csv", "b/scores.csv")])
def test_each_of_several_files_is_a_group_with_its_own_people(save, names):
    text = "score,label,identity1,identity2\n{},1,1,1\n.1,0,1,2\n"
    pairs = read_scores([save(text.format(0.8), names[0]), save(text.format(0.9), names[1])])
    assert pairs.score.tolist() == [0.8, 0.1, 0.9, 0.1]
    assert words(pairs.attributes["group"])[1] == ["a", "a", "b", "b"]
    assert len(np.unique(pairs.identities[1].codes)) == 4


def test_parts_of_one_table_are_pooled(save):
    header, *rows = PLAIN.splitlines(keepends=True)
    parts = [save(header + "".join(rows[:3]), "1.csv"), save(header + rows[3].lower(), "2.csv")]
    assert_is_plain(read_scores(parts))


def test_bfw_as_it_ships(save):
    matchers = read_matchers(save(BFW), ["group", "gender", "ethnicity"])
    firsts = {name: pairs.score[0] for name, pairs in matchers.items()}
    assert firsts == {"vgg16": 0.8, "resnet50": 0.7, "senet50": 0.6, "sphereface": 0.5}
    pairs = matchers["senet50"]
    assert words(pairs.attributes["group"])[1] == ["asian_females", "white_males"]
    assert words(pairs.attributes["gender"]) == [["F", "F"], ["F", "M"]]
    assert words(pairs.attributes["ethnicity"]) == [["A", "A"], ["A", "W"]]
    assert words(pairs.identities) == [["0", "0"], ["0", "1"]]
    assert read_scores(save(BFW), columns={"score": "senet50"}).score.tolist() == [0.6, 0.2]
    with pytest.raises(InputError, match="map one to 'score'"):
        read_scores(save(BFW))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("0.5,", "NaN,"), "scores.csv, line 4: .*finite"),
        (PLAIN.replace("score", "cosine"), "line 1: .*'cosine'.*columns.score=COLUMN"),
        (PLAIN.replace("group", "race"), r"'race'.*attributes=\[COLUMN\]"),
        (PLAIN.replace("group", "group1"), "no column is named 'group2'"),
        (PLAIN.replace("identity1", "other"), "no column is named 'identity1'"),
        (PLAIN.replace("fold", "distance"), "both scores and distances"),
        (PLAIN.replace("b,c", "b,b"), "line 5: the label says two people"),
        (PLAIN.replace("007,007", "007,7"), "line 2: the label says one person"),
    ],
)
def test_faults_name_their_place_and_cause(save, text, message):
    with pytest.raises(InputError, match=message):
        read_scores(save(text))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (PLAIN.replace("0.75", "0.8"), "the same pairs"),
        (PLAIN.replace("score", "distance"), "need the same"),
        (PLAIN.replace("fold", "other"), "need the same"),
    ],
)
def test_refuses_files_that_do_not_belong_together(save, other, message):
    with pytest.raises(InputError, match=message):
        read_scores([save(PLAIN), save(other, "other.csv")])


def test_the_row_limit_holds_over_all_files(save, monkeypatch):
    monkeypatch.setattr("mitigate.inputs.scores.MAX_ROWS", 7)
    with pytest.raises(InputError, match="limit of 7 rows"):
        read_scores([save(PLAIN), save(PLAIN.replace("Asian", "White"), "other.csv")])
