"""Write an agent's policy, with its preprocessing and recurrent state, as an ONNX file."""

import argparse
import sys
from contextlib import closing, redirect_stdout

from sb3_ext.common.files import atomic_write
from zoo.cli.agent_choice import add_choice_arguments, open_agent
from zoo.cli.parsing import check_folder, user_path
from zoo.errors import InputError, blame_run, need


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_choice_arguments(parser)
    parser.set_defaults(device="cpu", num_threads=None, max_steps=None)
    parser.add_argument("-o", "--output", type=user_path, required=True, metavar="FILE", help="such as policy.onnx")
    parser.add_argument("--force", action="store_true", help="replace the file if it exists")


def run(args: argparse.Namespace) -> None:
    if args.output.is_dir() or (args.output.exists() and not args.force):
        raise InputError(f"{args.output} exists. Choose another name, or replace a file with --force.")
    check_folder(args.output.parent, "-o")
    need("onnxscript", "onnx", "export")
    with redirect_stdout(sys.stderr):
        from zoo.exporting.graph import to_onnx

        agent, scorer = open_agent(args, 1)
        with closing(scorer), blame_run(f"torch cannot export this {type(agent.model.policy).__name__}"):
            model = to_onnx(agent, scorer.stage.task)
    if wrappers := agent.config.env_wrappers:
        names = ", ".join(wrapper.cls.__name__ for wrapper in wrappers)
        print(f"The graph takes the observations of {names}, and gives actions for that.", file=sys.stderr)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(args.output) as file:
        file.write(model.SerializeToString())
    for title, values in (("inputs", model.graph.input), ("outputs", model.graph.output)):
        print(f"{title}: {', '.join(value.name for value in values)}")
    print(args.output)
