import pytest

from mitigate.explain.settings import ExplainSettings
from mitigate.training import final
from mitigate.training.run import train
from tests import tiny


def test_the_last_epochs_embeddings_give_the_audit_of_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("mitigate.report.audit.audit_section", lambda _, heading: heading)
    monkeypatch.setattr("mitigate.report.run.damv_section", lambda *_: "")
    job = tiny.job(trainer={"precision": "bf16-mixed"}, damv=ExplainSettings())

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("mitigate.scoring.true_groups.embed", None)
        patch.setattr(final, "write_run_report", stop)
        with pytest.raises(KeyboardInterrupt):
            train(job, tmp_path)
    written = tmp_path / "val" / "audit.json"
    reused = written.read_text()
    written.unlink()
    # Resumed after its last epoch, the run has to embed with the saved weights.
    report = train(job, tmp_path).report.read_text()
    assert written.read_text() == reused
    assert "Held-out people (val): last epoch" in report
    assert "Fairness by epoch" in report
