from dataclasses import replace

import pytest

from datamodules.faces import Benchmark
from datamodules.synthetic import synthetic_faces
from mitigate.calibrators.faircal import FairCal
from mitigate.comparison.compare import compare_runs
from mitigate.comparison.measures import Measure
from mitigate.fairness.settings import AuditSettings
from mitigate.training import final
from mitigate.training.run import train
from tests import tiny


@pytest.mark.parametrize("policy", ["yoked", "reference"])
def test_one_run_compares_as_its_audits_read(tmp_path, monkeypatch, policy):
    monkeypatch.setattr("mitigate.report.audit.audit_section", lambda *_: "")
    monkeypatch.setattr(final, "write_run_report", lambda *_: None)
    faces = synthetic_faces(people=(30, 20, 15, 12), images_per_person=4, image_size=16, seed=1)
    audit = AuditSettings(fmr=(0.1, 1e-9), draws=200)
    if policy == "reference":
        audit = replace(audit, policy=policy, reference_group="A")
    job = tiny.job(
        epochs=1, benchmarks={"new": Benchmark(faces)}, calibrators={"cal": FairCal()}, audit=audit
    )
    folder = train(job, tmp_path)
    section, unresolved = compare_runs([tmp_path]).sections
    assert section.synthetic
    assert all(one.key.startswith("accuracy") for one in unresolved.rows[0].means)
    for row, calibrator in zip(section.rows, ["", "cal"], strict=True):
        (attribute,) = folder.audit("new", calibrator)["attributes"].values()
        point = attribute["operating_points"][0]
        expected = {
            Measure(key): (value, point["fairness_intervals"][key])
            for key, value in point["fairness"].items()
        }
        for key, value in attribute["accuracy"]["values"].items():
            expected[Measure(f"accuracy_{key}")] = value, attribute["accuracy"]["intervals"][key]
        for group in "ABCD":
            entry = attribute["groups"][group] | point["groups"][group]
            for key in ("accuracy", "fmr", "fnmr", "own_fnmr"):
                expected[Measure(key, group)] = entry[key], entry[f"{key}_interval"]
        assert row.means.keys() == expected.keys()
        for measure, (value, interval) in expected.items():
            assert row.means[measure].value == pytest.approx(value), measure
            assert row.means[measure].interval == pytest.approx(interval, abs=1e-4), measure
