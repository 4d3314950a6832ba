"""Debian's Chromium, driven by Playwright. It can reach nothing but loopback."""

import pytest

from tests.rigs import programs

_ARGUMENTS = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def chromium():
    """Not for the whole session: while Playwright runs, its event loop is in the way of asynchronous tests."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=programs.debian("chromium"), args=_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium, api):
    """A page that is signed in to the console. What its browser console reports must be cleared from `problems`."""
    context = chromium.new_context(base_url=api.url, ignore_https_errors=True)
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.problems = []
    page.on("console", lambda message: message.type in ("error", "warning") and page.problems.append(message.text))
    page.on("pageerror", lambda error: page.problems.append(str(error)))
    page.on("request", lambda request: request.url.startswith(api.url) or page.problems.append(request.url))
    page.goto("/console")
    page.get_by_label("API key").fill(api.key)
    page.keyboard.press("Enter")
    page.wait_for_url("**/console/skills")
    yield page
    context.close()
    assert page.problems == []
