import gc
import shutil

import pytest
from hypothesis import settings

from tests.browsers import QUIET_CHROMIUM
from tests.support import REAL_STAYS, ROOT, study_for, write_physionet
from wardfed.data.synthetic import synthetic_icu_events
from wardfed.modalities.examples import build_examples

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the test modules import lives to the end, so the garbage collector need not walk it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """The many short files of tests/data go last, so that the workers finish together."""
    items.sort(key=lambda item: item.path.is_relative_to(ROOT / "tests/data"))


@pytest.fixture(scope="session")
def events():
    return synthetic_icu_events(600)


@pytest.fixture(scope="session")
def examples(events):
    return build_examples(events, study_for(3))


@pytest.fixture(scope="session")
def stays_folder(events, tmp_path_factory):
    return write_physionet(events, tmp_path_factory.mktemp("stays"))


@pytest.fixture(scope="session")
def real_stays():
    if not REAL_STAYS.is_dir():
        pytest.skip("PhysioNet 2012 is not beside the checkout")
    return REAL_STAYS


@pytest.fixture(scope="module")
def tab():
    """Playwright keeps an event loop running, so it must not outlive these tests."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET_CHROMIUM).new_page()
