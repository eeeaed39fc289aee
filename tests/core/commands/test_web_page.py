"""The HTML report, in a real browser."""

import pytest
from playwright.sync_api import sync_playwright

from examples import sample_data
from tests.helpers.log_events import T0

HTML_INJECTION = "<img src=x onerror=alert(1)>"


def write_many_agents(sandbox):
    agents = {f"agent-{index}-{'long' * (index % 20)}": (1, 0.3) for index in range(199)}
    sample_data.write_main_threads(sandbox.projects, T0, 20)
    sample_data.write_sessions(sandbox.projects, T0, 300, 150, agents | {HTML_INJECTION: (20, 0.9)})


@pytest.mark.parametrize(
    ("prepare", "expected_text"),
    [
        (lambda sandbox: None, "No dispatch to report on"),
        (
            lambda sandbox: sample_data.write_sessions(
                sandbox.projects, T0, 1, 1, {"only": (1, 0)}
            ),
            "only",
        ),
        (write_many_agents, HTML_INJECTION),
        (lambda sandbox: sample_data.write_main_threads(sandbox.projects, T0, 7), "promptCacheTtl"),
    ],
    ids=["no data", "one agent", "200 agents", "no dispatch"],
)
def test_html_report_loads_without_requests_or_errors_and_fits_narrow_viewport(
    sandbox, find_program, prepare, expected_text
):
    prepare(sandbox)
    assert "Wrote" in sandbox.run_command("report", "--html", "page.html").stdout
    url, page_events = (sandbox.home / "page.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"))
        page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme="dark")
        page.on("request", lambda request: page_events.append(request.url))
        for event_name in ("console", "pageerror", "dialog"):
            page.on(event_name, lambda event: page_events.append(event))
        page.goto(url)
        assert page_events == [url]
        assert expected_text in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        browser.close()
