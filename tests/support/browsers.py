"""Chromium and Firefox as the system installs them, at the sizes of a desktop and of a phone.

The fixture `tab` is a page in Chromium on a desktop. Under `@everywhere` a test runs in both
browsers at both sizes, and under `@on(...)` on the screens named. A test skips without its browser.
"""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

SIZES = {"desktop": {"width": 1280, "height": 720}, "phone": {"width": 390, "height": 720}}
PROGRAMS = {"chromium": ("chromium", "google-chrome"), "firefox": ("firefox-esr", "firefox")}
MOST_TAB_STOPS = 80
STYLE_OF_SCREENSHOTS = "sha256-YjaKGiklmzC6wjXA513HAMmzus8VE61XCOT+SmwNZWA="
"""Playwright adds this style for a screenshot in Firefox, and a strict policy refuses it."""

# Neither browser can look up a name or use a proxy, so both reach only files and loopback.
QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "browser.chrome.site_icons": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


def on(*screens):
    """Runs a test on each screen, such as "firefox-phone" or "chromium-desktop"."""
    return pytest.mark.parametrize("screen", screens)


everywhere = on(*(f"{browser}-{size}" for browser in PROGRAMS for size in SIZES))
in_both = on("chromium-desktop", "firefox-phone")


class Browsers:
    """Starts each browser once, when it is first asked for."""

    def __init__(self, driver):
        self.driver = driver
        self.running = {}

    def __getitem__(self, name):
        if name not in self.running:
            self.running[name] = self._launch(name)
        return self.running[name]

    def _launch(self, name):
        variable = f"PSC_TEST_{name.upper()}"
        paths = [os.environ.get(variable), *map(shutil.which, PROGRAMS[name])]
        path = next(filter(None, paths), None)
        if not path:
            pytest.skip(f"no {name} on PATH, and {variable} is not set")
        if name == "chromium":
            return self.driver.chromium.launch(executable_path=path, args=QUIET_CHROMIUM)
        # This channel speaks WebDriver BiDi, and so needs no patched Firefox.
        return self.driver.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=QUIET_FIREFOX
        )

    @contextmanager
    def tab(self, screen):
        """A page with its own history and storage. It may raise no error, and break no policy.

        `page.context.new_page()` is a second tab, which is watched too.
        """
        name, size = screen.split("-")
        context = self[name].new_context(viewport=SIZES[size])
        errors = []

        def note_broken_policy(message):
            if "Content Security Policy" in message.text:
                errors.append(message.text)

        # Firefox reports a broken policy as an error, and Chromium on the console.
        context.on("weberror", lambda error: errors.append(error.error.message))
        context.on("console", note_broken_policy)
        try:
            yield context.new_page()
        finally:
            context.close()
        faults = [error for error in errors if STYLE_OF_SCREENSHOTS not in error]
        assert not faults, faults


@contextmanager
def running_browsers():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browsers = Browsers(driver)
        yield browsers
        for browser in browsers.running.values():
            browser.close()


def tab_to(page, selector):
    """Presses Tab until an element that matches has the focus."""
    for _ in range(MOST_TAB_STOPS):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"{selector} cannot be reached by keyboard")


def go(page, steps):
    """Presses Back (-1) or Forward (1) within a page, for which `go_back` never ends in Firefox."""
    page.evaluate(
        """(steps) => new Promise((done) => {
            addEventListener("popstate", () => setTimeout(done), { once: true });
            history.go(steps);
        })""",
        steps,
    )


def overflows(page):
    """Whether the page as a whole scrolls sideways."""
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def keep_screenshot(page, test_name):
    """Saves what a test leaves on the screen, if PSC_TEST_SCREENSHOTS names a folder."""
    if folder := os.environ.get("PSC_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / (re.sub(r"\W+", "-", test_name).strip("-") + ".png"))
