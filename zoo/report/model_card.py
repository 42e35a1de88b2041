"""The model card of a run that is pushed to the Hugging Face Hub."""

import json
import re
import shlex

from zoo.errors import printable
from zoo.report.labels import settings_text
from zoo.report.rows import shown_config
from zoo.report.text import escaped
from zoo.scoring.result import Result

_METRICS = {"return": "mean_reward", "success": "success_rate"}


def model_card(result: Result, repo: str) -> str:
    """Write ``README.md``. Its metadata is that of RL Zoo's cards, by which the Hub lists and ranks agents."""
    task = {"type": "reinforcement-learning", "name": "reinforcement-learning"}
    metric = _METRICS.get(result.metric, result.metric)
    score = {"task": task, "dataset": {"type": result.env, "name": result.env}}
    metrics = [{"type": metric, "name": metric, "value": round(result.mean, 4), "verified": False}]
    metadata = {
        "library_name": "stable-baselines3",
        "pipeline_tag": task["type"],
        "tags": [result.env, result.algo, "sb3-ext", "stable-baselines3", "deep-reinforcement-learning"],
        "model-index": [{"name": result.algo, "results": [score | {"metrics": metrics}]}],
    }
    place, versions = f"hf://{repo}", ", ".join(f"{name} {version}" for name, version in result.versions.items())
    commands = [
        ["sb3-zoo", "enjoy", place],
        ["sb3-zoo", "evaluate", place],
        ["sb3-zoo", "train", "-i", place],
    ]
    blocks = [
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()), "---"]),
        f"# {escaped(result.algo)} on {escaped(result.env)}",
        "This agent was trained with sb3-ext, which extends Stable-Baselines3.",
        "## Score",
        _code(result.summary().splitlines(), "text"),
        "This is one run, and another seed may score differently.",
        "## Use",
        "With sb3-ext and its `hub` extra installed, these watch it, score it, and train on from it:",
        _code([*map(shlex.join, commands)], "bash"),
        _code(["from zoo.trained import load_run", "", f"model, env = load_run({place!r})"], "python"),
        "## Settings",
        _code(settings_text(shown_config(result)).splitlines(), "yaml"),
        escaped(versions),
    ]
    return "\n\n".join(blocks) + "\n"


def _code(lines: list[str], language: str) -> str:
    """Fence some lines, with more backticks than any of them has."""
    text = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
