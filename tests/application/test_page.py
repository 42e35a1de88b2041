"""The leaderboard's page, in Chromium."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.driver import ROOT
from tests.results import AWKWARD, write, write_controller

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = [pytest.mark.slow, pytest.mark.browser]
expect.set_options(timeout=60_000)
ODD = "<b>%{y} $x$ &amp;"


@contextmanager
def opened(zoo, folder="logs"):
    """The page without a network. It must raise no error and ask for no file."""
    assert BROWSER, "Chromium is not on the PATH."
    assert zoo(f"leaderboard '{folder}' --html out/board.html").status == 0
    with sync_playwright() as playwright:
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page, trouble = playwright.chromium.launch(executable_path=BROWSER, args=offline).new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        page.goto(Path("out/board.html").resolve().as_uri())
        yield page
    assert trouble == []


@pytest.fixture
def page(zoo):
    for env, sign in (("Toy-v0", 1), (AWKWARD, -1)):
        for algo, score, seeds in [("ppo", 100, 3), (ODD, 9, 1), ("dqn", -20, 3)]:
            curve = [{"steps": 50, "seconds": 1, "mean": score / 2}, {"steps": 100, "seconds": 2, "mean": score}]
            for seed in range(seeds):
                fields = {"env": env, "curve": curve * (seed < 2), "config": {"note": AWKWARD}}
                write(f"{len(env)}{seed}", algo, seed, sign * score + seed, **fields)
    write(1, "bc", env="Other-v0")
    write_controller("plant:pid", -50)
    write("<b>").write_text("{")
    with opened(zoo) as page:
        yield page


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def drawn(table):
    """The colour and the points of each of a table's lines, by its name."""
    table.locator("figure").scroll_into_view_if_needed()
    expect(table.locator(".scatterlayer")).to_be_attached()
    traces = table.locator(".plot").evaluate("plot => plot.data.filter(trace => trace.line)")
    return {trace["name"].split(" ", 1)[1]: (trace["line"]["color"], trace["x"], trace["y"]) for trace in traces}


def test_it_says_who_leads_and_sorts_and_filters(page):
    table = section(page, "Toy-v0, given reward")
    assert page.locator("h2").first.inner_text() == "Summary"
    assert (
        table.locator(".verdict").inner_text().startswith(f"ppo has the highest mean, but its lead over {ODD} is not")
    )
    assert "run more seeds" in table.locator(".verdict").inner_text()

    def sorted_by(heading):
        table.get_by_role("button", name=heading).click()
        return table.locator("td:nth-child(2)").all_inner_texts()

    assert sorted_by("return") == ["plant:pid", "dqn", ODD, "ppo"]
    assert sorted_by("return") == ["ppo", ODD, "dqn", "plant:pid"]
    assert sorted_by("algorithm") == [ODD, "dqn", "plant:pid", "ppo"]
    assert {*sorted_by("95% interval")[2:]} == {*sorted_by("95% interval")[2:]} == {ODD, "plant:pid"}  # they have none

    for name, value, count in [("task", AWKWARD, 2), ("algorithm", "bc", 1), ("family", "reward", 3)]:
        page.select_option(f"[name={name}]", value)
        assert page.locator("section:visible").count() == count
        page.select_option(f"[name={name}]", "")


def test_a_curve_can_be_read_and_hidden_and_keeps_its_colour(page):
    table = section(page, "Toy-v0, given reward")
    lines, reversed_ranks = drawn(table), drawn(section(page, f"{AWKWARD}, given reward"))
    assert (lines["ppo"][1:], lines["plant:pid"][2]) == (([50, 100], [50, 100]), [-50, -50])
    assert lines["ppo"][0] == reversed_ranks["ppo"][0] != lines["dqn"][0] == reversed_ranks["dqn"][0]

    table.locator(".point").first.hover(force=True)
    expect(table.locator(".hoverlayer")).to_contain_text("1. ppo : 50")
    expect(table.locator(".hoverlayer")).to_contain_text(f"2. {ODD} : 4.5")

    table.get_by_label("1. ppo, 2 of 3 seeds").uncheck()
    table.get_by_label("seconds").check()
    expect(table.locator(".xtitle")).to_have_text("seconds")
    assert ("ppo" in drawn(table), drawn(table)["dqn"][1]) == (False, [1, 2])


def test_users_text_stays_text(page):
    for summary in page.locator("summary").all():
        summary.click()
    text = section(page, "Toy-v0, given reward").inner_text()
    assert "--algo ppo --env Toy-v0 --seed 0 -conf logs/ppo/Toy-v0_60/result.json" in text
    assert AWKWARD in text
    assert "Toy-v0_<b>: broken" in page.locator("body").inner_text()
    assert page.locator("b").count() == 0


def test_the_published_page_is_small_and_fits_a_phone(zoo):
    with opened(zoo, ROOT / "leaderboard") as page:
        assert Path("out/board.html").stat().st_size < 5e6
        titles = page.locator("h2").all_text_contents()
        assert len({*titles}) == len(titles)
        assert not re.search("None|sb3_ext\\.|':", " ".join(page.locator("td:nth-child(2)").all_text_contents()))
        for note in page.locator("details .note").all_text_contents():
            assert (ROOT / re.fullmatch("It reads (.*).", note)[1]).is_file()
        for width in (1200, 840, 390):
            page.set_viewport_size({"width": width, "height": 700})
            page.wait_for_function("width => document.documentElement.scrollWidth <= width", arg=width)
