import json

from hypothesis import given, settings
from hypothesis import strategies as st

from mitigate.comparison.labels import calibrator_labels, training_labels
from tests.sweeps import identity


def test_only_what_differs_is_named():
    runs = [
        identity(),
        identity(seed=1, damv={"method": "fast"}),
        identity([("cifp", {"strength": 1.0})]),
        identity([("cifp", {"strength": 0.5}), ("balanced", {"by": "group"})]),
    ]
    assert training_labels(runs) == [
        "none",
        "none",
        "cifp(strength=1)",
        "balanced+cifp(strength=0.5)",
    ]


def test_another_head_is_named_by_its_class_alone():
    runs = [identity(), identity(head={"class": "CosFace", "margin": 0.35})]
    assert training_labels(runs) == ["none head.class=ArcFace", "none head.class=CosFace"]


def test_an_edited_strategy_is_another_method():
    runs = [identity([("cifp", {"source": letter * 12})]) for letter in "ab"]
    assert training_labels(runs) == ["cifp(source=aaaaaaaa)", "cifp(source=bbbbbbbb)"]


def test_calibrators_are_told_apart_by_their_settings():
    runs = [identity(calibrator={"faircal": {"clusters": count}}) for count in (10, 100)]
    assert calibrator_labels([*runs, identity()]) == [
        {"faircal": "faircal(clusters=10)"},
        {"faircal": "faircal(clusters=100)"},
        {},
    ]


PART = st.dictionaries(st.sampled_from("ab"), st.sampled_from([None, 0.5, 2.0, "x", [1, 2]]))
TRAINING = st.fixed_dictionaries(
    {
        "strategy": st.dictionaries(st.sampled_from(["cifp", "balanced"]), PART),
        "head": st.builds(lambda c, part: {"class": c} | part, st.sampled_from("AB"), PART),
        "trainer": PART,
    }
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(TRAINING, min_size=2, max_size=5))
def test_labels_are_equal_only_for_equal_training(trainings):
    labels = training_labels([identity(seed=i, **one) for i, one in enumerate(trainings)])
    keys = [json.dumps(one, sort_keys=True) for one in trainings]
    assert len(set(labels)) == len(set(keys)) == len(set(zip(labels, keys, strict=True)))
