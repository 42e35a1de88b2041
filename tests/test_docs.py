"""The manual's examples run, and its figures are those of the published result files."""

import re
from pathlib import Path

import pytest

from sb3_ext import QEP
from tests.driver import ROOT
from zoo.config.request import Request
from zoo.config.sources import parse_pairs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[1]


@pytest.mark.slow
@pytest.mark.usefixtures("zoo")
def test_the_qep_example():
    names = {}
    exec(block("docs/qep.md", "python"), names)
    assert isinstance(names["model"], QEP)
    assert names["mean"] > 100  # random actions get 22


@pytest.mark.usefixtures("zoo")
def test_the_configuration_example():
    Path("h.yml").write_text(block("docs/configuration.md", "yaml"))
    config = Request(parse_pairs(["env:Pendulum-v1"], "-params"), Path("h.yml")).resolve()
    assert (config.budget, config.env_kwargs) == (100_000, {"g": 9.81})
    assert config.env_wrappers[0].kwargs == {"min_action": -1, "max_action": 1}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_published_scores_are_those_of_the_result_files(zoo):
    board = zoo(f"leaderboard '{ROOT / 'leaderboard'}' --json").json
    text = (ROOT / "docs/results.md").read_text(encoding="utf-8").replace("−", "-")
    assert board["problems"] == []
    for table in board["tables"]:
        for row in table["rows"]:
            cells = [table["env"], row["algo"], f"{row['steps']:,.0f}", f"{row['mean']:.1f} ± {row['std']:.1f}"]
            assert " | ".join(cells) in text
