"""The leaderboard's page, in Chromium."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.results import AWKWARD, write

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [pytest.mark.slow, pytest.mark.browser]


@pytest.fixture
def page(zoo):
    assert BROWSER, "Chromium is not on the PATH."
    curve = [{"steps": 50, "seconds": 1, "mean": 0}, {"steps": 100, "seconds": 2, "mean": 5}]
    for env in ("Toy-v0", AWKWARD):
        for algo, score, seeds in [("ppo", 100, 3), ("a2c", 9, 1), ("dqn", -20, 3)]:
            for seed in range(seeds):
                write(f"{len(env)}{seed}", algo, seed, score + seed, env=env, curve=curve, config={"note": AWKWARD})
    write("<b>").write_text("{")
    assert zoo("leaderboard --html out/board.html").status == 0
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page, trouble = playwright.chromium.launch(executable_path=BROWSER, args=offline).new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        page.goto(Path("out/board.html").resolve().as_uri())
        yield page
    assert trouble == []


def test_it_sorts_draws_keeps_text_as_text_and_fits_a_phone(page):
    table = page.locator("section", has=page.get_by_role("heading", name="Toy-v0, given reward"))

    def sorted_by(heading):
        table.get_by_role("button", name=heading).click()
        return table.locator("td:nth-child(2)").all_inner_texts()

    assert sorted_by("return") == ["dqn", "a2c", "ppo"]
    assert sorted_by("return") == ["ppo", "a2c", "dqn"]
    assert sorted_by("algorithm") == ["a2c", "dqn", "ppo"]
    assert sorted_by("95% interval")[-1] == sorted_by("95% interval")[-1] == "a2c"  # it has none
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5

    for summary in page.locator("summary").all():
        summary.click()
    assert "--algo ppo --env Toy-v0 --seed 0 -conf logs/ppo/Toy-v0_60/result.json" in table.inner_text()
    assert AWKWARD in table.inner_text()
    assert page.locator("h2").first.inner_text() == f"{AWKWARD}, given reward"
    assert "Toy-v0_<b>: broken" in page.locator("body").inner_text()
    assert page.locator("b").count() == 0

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
