import pytest


@pytest.fixture(scope="module")
def no_final_audit():
    """Drawing the reports takes far longer than a tiny run trains."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mitigate.training.final._audit_all", lambda *_: {})
        patch.setattr("mitigate.training.final.write_run_report", lambda *_: None)
        patch.setattr("mitigate.training.monitoring.Monitoring._draw_curves", lambda *_, **__: None)
        yield
