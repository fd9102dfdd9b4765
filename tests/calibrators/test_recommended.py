"""Each part of the recommended calibrator against a fault that only it can mend."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from datamodules.errors import InputError
from datamodules.labels import Labels
from mitigate.calibration.fitted import fit
from mitigate.calibration.storage import load, save
from mitigate.scoring.embedded import Cosine, EmbeddedFaces
from tests.calibrators.people import biased_faces, calibrator

FMR, SIZE = 0.01, 32


def population(seed, people=(200, 200), photos=3, change=lambda *_: None):
    """`change` may alter the people's centres and the photos' noise, in place."""
    random = np.random.default_rng(seed)
    group = np.repeat(np.arange(len(people)), people)
    person = np.repeat(np.arange(len(group)), photos)
    centres = random.normal(size=(len(group), SIZE))
    noise = 0.9 * random.normal(size=(len(person), SIZE))
    change(centres, noise, group, random)
    embeddings = torch.tensor(centres[person] + noise).float()
    labels = {"kind": Labels.from_values([f"group {code}" for code in group[person]])}
    return EmbeddedFaces(embeddings, Labels.from_values(person), labels)


def recommended(faces, **options):
    return replace(fit(calibrator("recommended", fmr=FMR, **options), faces), check_model=False)


def all_scores(faces, fitted=None):
    rows, unlabelled = torch.arange(len(faces.embeddings)), replace(faces, attributes={})
    return (fitted.scorer if fitted else Cosine)(unlabelled).block(rows, rows).numpy()


def errors(faces, fitted=None, among=None):
    """The highest FMR over the lowest at the pooled threshold, and the mean own FNMR."""
    scores, person = all_scores(faces, fitted), faces.identity.codes
    group = faces.attributes["kind"].codes if among is None else among
    inside = [np.triu(np.outer(group == code, group == code), 1) for code in np.unique(group)]
    same = person[:, None] == person
    impostors, genuine = ([scores[one & kind] for one in inside] for kind in (~same, same))
    threshold = np.quantile(np.concatenate(impostors), 1 - FMR)
    rates = [max((one > threshold).mean(), 1e-6) for one in impostors]
    own = [(g < np.quantile(i, 1 - FMR)).mean() for g, i in zip(genuine, impostors, strict=True)]
    return max(rates) / min(rates), np.mean(own)


def narrower_groups(centres, noise, group, _):
    """Later groups vary in fewer directions, which no centring mends."""
    photos = len(noise) // len(centres)
    for code in np.unique(group):
        centres[group == code, code] += 5
        centres[group == code, SIZE - 7 * code :] = 0
        noise[np.repeat(group, photos) == code, SIZE - 7 * code :] = 0


def test_it_matches_four_groups_fmrs_on_new_people_without_their_labels():
    old, new = (population(seed, (300, 150, 150, 150), change=narrower_groups) for seed in (0, 1))
    fitted = recommended(old)
    assert errors(new, fitted)[0] < 1.4
    fitted.method.weights[2:] = 0
    assert errors(new, fitted)[0] > 3


def test_it_damps_the_directions_in_which_a_persons_photos_vary():
    def pose(_, noise, *__):
        noise[:, :2] *= 5

    old, new = (population(seed, change=pose) for seed in (0, 1))
    assert errors(new, recommended(old, length_limit=0))[1] < errors(new)[1] - 0.2


def test_it_raises_the_threshold_among_look_alikes_that_no_label_names():
    def look_alikes(centres, *_):
        for family in range(4):
            centres[family::8, family] += 6

    old, new = (population(seed, (300, 300), change=look_alikes) for seed in (0, 1))
    crowded = np.repeat(np.arange(600) % 8 < 4, 3)
    fitted = recommended(old, length_limit=0)
    mended = errors(new, fitted, crowded)[0]
    fitted.method.weights[0] = 0
    assert mended < errors(new, fitted, crowded)[0] / 2


def with_quality(seed, power):
    """Noisier photos have shorter embeddings, or with a negative `power` longer ones."""
    blur = np.random.default_rng([seed, 1]).lognormal(0, 0.5, (1200, 1))
    faces = population(seed, change=lambda _, noise, *__: np.multiply(noise, blur, out=noise))
    lengths = torch.tensor(5 * blur**-power).float()
    return replace(faces, embeddings=functional.normalize(faces.embeddings) * lengths)


@pytest.mark.parametrize("power", [1, -1])
def test_it_learns_which_way_length_tells_quality_and_keeps_to_the_limit(power):
    old, new = with_quality(0, power), with_quality(1, power)
    fitted, blind = recommended(old), recommended(old, length_limit=0)
    assert errors(new, fitted)[1] < errors(new, blind)[1] - 0.01
    freaks = new.embeddings.clone()
    freaks[:2] *= 1e3**-power
    gain = (all_scores(replace(new, embeddings=freaks), fitted) - all_scores(new, fitted))[0, 1]
    assert 0 < gain < 4 * 0.2 * fitted.method.spread


def test_normalised_embeddings_are_refused_only_by_a_fit_that_reads_lengths():
    faces = with_quality(0, 1)
    unit = replace(faces, embeddings=functional.normalize(faces.embeddings).half().float())
    with pytest.raises(InputError, match="normalised"):
        recommended(faces).scorer(unit)
    fitted = recommended(unit)
    np.testing.assert_allclose(all_scores(faces, fitted), all_scores(unit, fitted), atol=1e-3)


def test_embeddings_without_their_mirror_image_are_refused():
    faces = with_quality(0, 0.3)
    fitted = recommended(replace(faces, embeddings=2 * faces.embeddings))
    with pytest.raises(InputError, match=r"0\.5 times as long"):
        fitted.scorer(faces)


def test_small_groups_with_equal_fmrs_mostly_get_no_offset():
    def apart(centres, _, group, __):
        centres[np.arange(len(group)), group] += 5

    fits = [recommended(population(seed, (60, 40, 30), change=apart)) for seed in range(5)]
    offsets = torch.cat([one.method.weights[3:] for one in fits])
    assert offsets.count_nonzero() <= 3
    assert offsets.abs().max() < 0.05


def test_a_few_people_do_not_set_their_groups_threshold():
    def twins(centres, _, group, __):
        centres[:, 0] += 5 * group
        centres[-8:] = centres[-1]

    fitted = recommended(population(0, (100, 16), change=twins))
    assert not fitted.method.weights[2:].any()
    assert "fewer than 30 people, whose FMR it cannot match: 1." in fitted.notes[0]


def test_groups_that_embeddings_do_not_show_get_no_offset_and_a_note():
    fitted = recommended(population(0))
    assert not fitted.method.weights[2:].any()
    assert any("cannot tell from the largest" in note for note in fitted.notes)


def test_every_stored_centre_stands_for_eight_people_or_more():
    shares = recommended(population(0, (400,))).method.population.log_shares.exp()
    assert len(shares) > 10
    assert (400 * shares).round().min() >= 8


def test_a_few_dozen_people_bring_a_gain_and_a_note():
    old, new = biased_faces(0, people=20), biased_faces(1)
    fitted = recommended(old)
    assert errors(new, fitted)[0] < errors(new)[0] / 3
    assert any("only roughly" in note for note in fitted.notes)


def test_a_handful_of_people_leave_scores_as_they_are(tmp_path):
    faces = population(0)
    save(recommended(faces.select(np.arange(21))), tmp_path)
    fitted = load(tmp_path)
    np.testing.assert_array_equal(all_scores(faces, fitted), all_scores(faces))
    assert "leaves scores as they are" in fitted.notes[0]


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.lists(st.integers(2, 12), min_size=1, max_size=4), st.booleans(), st.booleans())
@example([11, 9], True, True)
def test_any_small_population_gives_usable_scores(people, copies, mixed):
    """Also where a person's photos are copies, or fall into different groups."""
    faces = population(0, people, 2, lambda _, noise, *__: noise.fill(0) if copies else None)
    kind = faces.attributes["kind"]
    faces = replace(faces, attributes={"kind": Labels(np.roll(kind.codes, mixed), kind.names)})
    new = population(1, (40,))
    assert np.isfinite(all_scores(new, recommended(faces))).all()
    assert errors(new, recommended(faces))[1] < errors(new)[1] + 0.25
