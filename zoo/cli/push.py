"""Upload a finished run to the Hugging Face Hub, with a model card."""

import argparse
import re
import sys
from pathlib import Path

from zoo.cli.agent_choice import add_run_choice_arguments, chosen_run
from zoo.cli.parsing import Parser
from zoo.config.yaml_file import read_yaml
from zoo.errors import InputError
from zoo.runs.folder import RunFolder, model_file
from zoo.runs.hub import hub_client
from zoo.scoring.result import read_result


def add_arguments(parser: Parser) -> None:
    add_run_choice_arguments(parser)
    add = parser.add_argument
    add("--algo", help="the run's algorithm")
    add("--env", help="the run's environment")
    add("-name", "--repo-name", "--repo-id", metavar="[OWNER/]NAME", help="the repository (default: ALGO-ENV)")
    add("-orga", "--organization", metavar="OWNER", help="its owner (default: you)")
    add("-m", "--commit-message", metavar="TEXT", help="the message of the commit")
    add("--private", action="store_true", help="make a new repository private")
    add("--dry-run", action="store_true", help="print the files and the card, and upload nothing")


def run(args: argparse.Namespace) -> None:
    from zoo.report.model_card import model_card

    folder = chosen_run(args)
    files, result = _files(folder), read_result(folder.result)
    name = (args.repo_name or re.sub(r"[^\w.]+", "-", f"{result.algo}-{folder.name}")).removeprefix("hf://")
    if args.organization and "/" in name:
        raise InputError(f"{name} names its owner, so leave out --organization.")
    repo = f"{args.organization}/{name}" if args.organization else name
    if args.dry_run:
        print("It would upload:", *files, "README.md", sep="\n  ", file=sys.stderr)
        print(model_card(result, repo if "/" in repo else f"OWNER/{repo}"), end="")
        return
    with hub_client(f"{repo} cannot be uploaded") as hub:
        api = hub.HfApi()
        repo = api.create_repo(repo, private=args.private or None, exist_ok=True).repo_id
        if args.private and not api.repo_info(repo).private:
            raise ValueError("it exists and is public, so --private cannot hold")
        contents = {**files, "README.md": model_card(result, repo).encode()}
        operations = [hub.CommitOperationAdd(*pair) for pair in contents.items()]
        api.create_commit(repo, operations, commit_message=args.commit_message or f"Add {result.algo} on {result.env}")
    print(f"hf://{repo}")


def _files(folder: RunFolder) -> dict[str, Path]:
    """Return what is uploaded, by its path in the repository. Logs and demonstrations stay on this machine."""
    model = model_file(folder.path)
    if not folder.result.exists():
        remedy = f"sb3-zoo evaluate {folder.path} --json > result.json, and move that file into the run"
        raise InputError(f"{folder.path} has no result.json for its model card. To score it: {remedy}.")
    # A run of RL Zoo has its algorithm and its environment in args.yml.
    foreign = [] if "format" in read_yaml(folder.config) else [folder.arguments]
    wanted = [model, folder.result, folder.config, *foreign, folder.normalization, folder.evaluations]
    return {path.relative_to(folder.path).as_posix(): path for path in wanted if path.exists()}
