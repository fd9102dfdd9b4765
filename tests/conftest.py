import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    root = os.environ.get("MITIGATE_TEST_DATA")
    if not root or not Path(root).is_dir():
        pytest.skip("MITIGATE_TEST_DATA does not name the folder of real test data")
    return Path(root).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MITIGATE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def no_final_audit(no_run_report):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mitigate.training.final._audit_all", lambda *_: {})
        yield


@pytest.fixture(scope="module")
def no_run_report():
    """Drawing the reports takes far longer than a tiny run trains."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mitigate.training.final.write_run_report", lambda *_: None)
        patch.setattr("mitigate.training.monitoring.Monitoring._draw_curves", lambda *_, **__: None)
        yield
