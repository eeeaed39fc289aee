"""The waterfall of `timeline --html`, in a real browser."""

import stat

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers.log_events import build_decision
from tests.helpers.timeline_sessions import write_nested_session

HTML_INJECTION = "</script><!--<script><img src=x onerror=alert(1)>{{7*7}}&amp;"

expect.set_options(timeout=60_000)  # in milliseconds


@pytest.fixture
def open_page(sandbox, find_program):
    """A function that writes and opens the page. The test fails on any request or script error."""
    url, page_events = (sandbox.home / "page.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))

        def open_page(width=1400):
            assert "Wrote" in sandbox.run_command("timeline", "--html", "page.html").stdout
            page = browser.new_page(viewport={"width": width, "height": 700})
            page.on("request", lambda request: page_events.append(request.url))
            for event_name in ("console", "pageerror", "dialog"):
                page.on(event_name, lambda event: page_events.append(event))
            page.goto(url)
            return page

        yield open_page
        browser.close()
    assert page_events == [url]


def test_recorded_markup_stays_text(sandbox, open_page):
    write_nested_session(sandbox, agent=HTML_INJECTION, text=f"x {HTML_INJECTION}\u202e")
    page = open_page(width=360)
    page.get_by_role("treeitem").nth(1).click()
    for selector in ("#details h2", ".step.failed code", ".step.failed .failure"):
        assert HTML_INJECTION in page.inner_text(selector)
    assert page.inner_text("#details pre") == f"x {HTML_INJECTION}\\u202e"
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_keyboard_selects_collapses_and_opens_rows(sandbox, open_page):
    write_nested_session(sandbox)
    page = open_page()
    rows, details = page.get_by_role("treeitem"), page.locator("#details")
    expect(rows).to_have_count(6)
    for key in ("ArrowDown", "ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(rows).to_have_count(5)
    expect(details).to_contain_text("Subtree2 dispatches, $0.30")
    page.keyboard.press("f")
    expect(page.locator(":focus")).to_contain_text("tester✕ failed")
    expect(details).to_contain_text("It crashed.")
    page.keyboard.press("Escape")
    expect(details).to_be_hidden()


def test_axis_compresses_gap_and_zooms_to_selected_row(sandbox, open_page):
    write_nested_session(sandbox)
    page = open_page()
    expect(page.locator(".gap")).to_have_text("2 h idle")
    parent, child = (page.locator(".bar").nth(index).bounding_box() for index in (1, 2))
    assert parent["x"] < child["x"] < child["x"] + child["width"] < parent["x"] + parent["width"]
    for key in ("ArrowDown", "ArrowDown", "z"):
        page.keyboard.press(key)
    assert page.locator(".bar").nth(2).bounding_box()["width"] > 2 * child["width"]


def test_page_with_500_dispatches_shortens_text_and_steps(sandbox, open_page):
    main = sandbox.create_transcript()
    main.write_user("review everything")
    for index in range(500):
        call_id = main.write_agent_call(prompt="word " * 2000)
        agent = main.create_subagent(f"a{index}", "word " * 2000)
        for step_index in range(100 if index == 499 else 0):
            step_id = agent.write_tool_call("Read", {"file_path": f"/src/{step_index}.py"})
            agent.write_tool_result(step_id, "No such file.", error=step_index == 50)
        main.at = agent.at
        main.write_completion(call_id, agent=f"a{index}")
    page = open_page()
    assert (sandbox.home / "page.html").stat().st_size < 1_500_000
    expect(page.get_by_role("treeitem")).to_have_count(501)
    page.keyboard.press("End")
    page.keyboard.press("Enter")
    for expected_text in ("Shortened by", "Steps (100)", "/src/50.py", "Shortened to 30 steps"):
        expect(page.locator("#details")).to_contain_text(expected_text)


def test_log_dispatch_without_duration_is_drawn_as_instant(sandbox, open_page):
    sandbox.append_events(build_decision(0, "go:review"))
    page = open_page()
    expect(page.get_by_role("treeitem").last.locator(".bar.instant")).to_be_in_viewport()


def test_existing_file_is_replaced_with_mode_0600(sandbox):
    write_nested_session(sandbox)
    path = sandbox.home / "page.html"
    path.write_text("stale" * 100_000)
    path.chmod(0o644)
    assert sandbox.query_json("timeline", "--html", path)["written"] == str(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.read_text() == sandbox.run_command("timeline", "--html", "-").stdout
    process = sandbox.run_command("timeline", "--html", "missing/page.html")
    assert "cannot be written" in process.stderr


def test_for_model_withholds_text_and_replaces_no_file(sandbox):
    write_nested_session(sandbox)
    assert sandbox.run_command("timeline", "--for-model", "--html", "page.html").returncode == 0
    assert "plan it" not in (sandbox.home / "page.html").read_text().lower()
    for name in ("page.html", ".profile"):
        assert sandbox.run_command("timeline", "--for-model", "--html", name).returncode == 2
