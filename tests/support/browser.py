"""The MLflow UI in headless Chromium."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def serving(command):
    """Gives the server's address, and the link that it prints for the demo."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    server = subprocess.Popen(
        [*command, "--port", str(port)], stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    address = f"http://127.0.0.1:{port}"
    try:
        link = next(line for line in server.stdout if line.startswith("demo, runs: ")).split()[-1]
        while server.poll() is None:
            with suppress(OSError):
                urllib.request.urlopen(f"{address}/health", timeout=30)
                break
            time.sleep(0.5)
        assert server.poll() is None, "the UI did not start"
        yield address, link
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


@contextmanager
def browsing(address):
    """A page that can reach this address and no other."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this test needs Chromium on the PATH"
    with sync_playwright() as playwright:
        arguments = [*QUIET, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=chromium, args=arguments).new_page(
            viewport={"width": 1440, "height": 900}
        )
        page.context.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.context.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page


def find_the_verdict(page, address, folder):
    """From MLflow's front page: two clicks to the whole verdict, and a third to the report."""
    page.goto(address)
    page.get_by_role("link", name="demo", exact=True).click()
    page.locator("[data-component-id='mlflow.experiment.metadata_editor.expand_button']").click()
    verdict = re.compile("digits: .* (most accurate bottleneck.* leads .* significant|ties with)")
    expect(page.get_by_text(verdict)).to_be_in_viewport(ratio=0.9)
    page.screenshot(path=folder / "0-verdict.png")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open the report").click()
    expect(opened.value.frame_locator("iframe").get_by_text(verdict).first).to_be_in_viewport()
    opened.value.close()


def read_as_a_user(page, link, rows, folder):
    """Leaves a screenshot of each step in the folder."""
    page.goto(link)
    summary = page.get_by_role("link", name="Leaderboard and report")
    expect(summary).to_be_visible()
    expect(page.get_by_role("link", name="ps-cbm / digits", exact=True)).to_be_visible()
    expect(page.get_by_role("link", name="trial 1:")).to_have_count(0)
    expect(page.get_by_role("columnheader").filter(has_text="test/cea").first).to_be_visible()
    page.screenshot(path=folder / "1-runs.png")

    summary.click()
    line = page.get_by_role("row").filter(has_text=re.compile("^\\s*ps-cbm"))
    for dataset in ("digits", "generated-scenes"):
        expect(line).to_contain_text(f"{100 * rows[dataset, 'ps-cbm']['accuracy']:.1f}")
    expect(page.get_by_text(re.compile("digits: .* (leads .* significant|ties with)")).first).to_be_visible()
    page.get_by_text("Show more").click()
    line.scroll_into_view_if_needed()
    page.screenshot(path=folder / "2-summary.png")

    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open the report").click()
    report = opened.value.frame_locator("iframe")
    expect(report.get_by_role("heading", name="Inside coat-cbm").first).to_be_visible()
    assert report.get_by_role("img").count() > 20
    assert report.locator("img").evaluate_all("all => all.every(one => one.naturalWidth > 0)")
    assert report.locator(".image").evaluate_all(
        "all => all.every(one => /data:/.test(getComputedStyle(one).background))"
    )
    opened.value.screenshot(path=folder / "3-report.png")

    page.goto(link)
    for name in ("ps-cbm / digits", "coat-cbm / digits"):
        page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True)).get_by_role(
            "checkbox", name="row selection"
        ).check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text(re.compile("Comparing 2 Runs"))).to_be_visible()
    expect(page.get_by_text("test/accuracy", exact=True).first).to_be_visible()
    expect(page.get_by_text("coat-cbm / digits", exact=True).first).to_be_visible()
    page.screenshot(path=folder / "4-compare.png", full_page=True)


def find_the_failure(page, link, title, row, folder):
    """The summary names the row that failed. Its own run, which has this title, says so and gives the reason."""
    page.goto(link)
    page.get_by_role("link", name="Leaderboard and report").click()
    expect(page.get_by_text(f"1 row failed: '{row['row']}'").first).to_be_visible()
    page.goto(link)
    page.get_by_role("link", name=title, exact=True).click()
    expect(page.get_by_text("Failed", exact=True).first).to_be_visible()
    reason = page.get_by_text(f"{row['row']} failed. Note: {row['note']}")
    reason.scroll_into_view_if_needed()  # In a narrow window, MLflow puts a run's description below its tags.
    expect(reason).to_be_in_viewport(ratio=0.9)
    page.screenshot(path=folder / "5-failed.png")
