"""Chromium and Firefox as their makers ship them, each with its own back-forward cache, driven by WebDriver."""

import os
import shutil
from contextlib import contextmanager

import pytest

BROWSERS = ("chromium", "firefox")
QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def webdriver(browser, *, scripts=True):
    selenium = pytest.importorskip("selenium.webdriver")
    if browser == "firefox":
        options, service = selenium.FirefoxOptions(), selenium.FirefoxService(_program("geckodriver"))
        options.binary_location = _program("firefox-esr", "firefox")
        options.set_preference("javascript.enabled", scripts)
    else:
        options, service = selenium.ChromeOptions(), selenium.ChromeService(_program("chromedriver"))
        options.binary_location = _program("chromium")
        options.arguments.extend(QUIET_CHROMIUM + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0))
        options.add_experimental_option("prefs", {"profile.default_content_setting_values.javascript": 2 - scripts})
    options.add_argument("--headless")
    with (selenium.Firefox if browser == "firefox" else selenium.Chrome)(options=options, service=service) as driver:
        yield driver


def _program(*names):
    """Given a path, Selenium does not go looking for one to download."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")
