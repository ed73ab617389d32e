import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings

# Seeded and quick: the same examples on every run.
settings.register_profile(
    "exprgrad",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("exprgrad")

torch.set_num_threads(1)  # the tests run in parallel processes


def on_path(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]} on PATH")


@pytest.fixture(scope="module")
def chromium():
    sync_api = pytest.importorskip("playwright.sync_api")
    program = on_path("chromium", "chromium-browser", "google-chrome")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    pytest.importorskip("websocket")
    from tests.presenting.firefox import Firefox

    browser = Firefox(on_path("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox"))
    yield browser
    browser.close()
