"""AdRIL's time to 0.9 of the expert on Hopper from one episode, against imitation's GAIL and SQIL on the same episode.

Each has settings for the task and one thread, and is scored often, off the clock. Its first score that is high enough
counts, whether or not it lasts. A peer is stopped once it has run for `--factor` times as long as AdRIL needed.
Needs the `imitation` extra and an idle machine.
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import ROOT, parser_with_device, run_zoo

TARGET = 0.9
ENV = "Hopper-v5"


def train(algo: str, *flags: object) -> float | None:
    """Print how the learner did, and return its seconds of training until it reached the target, if it did."""
    low, high = json.loads((ROOT / "leaderboard/imitation/references.json").read_text())[ENV].values()
    with tempfile.TemporaryDirectory() as logs:
        common = ("--env", ENV, "--n-demos", 1, "--num-threads", 1, "--verbose", 0, "-f", logs)
        scoring = ("--eval-freq", 4000, "--eval-episodes", 5, "--final-episodes", 5)
        _, peak_mib, output = run_zoo("train", "--algo", algo, *common, *scoring, *flags, cwd=str(ROOT))
        result = json.loads(Path(output.splitlines()[-1], "result.json").read_text())
    points = [(point["seconds"], point["steps"], (point["mean"] - low) / (high - low)) for point in result["curve"]]
    first = next((point for point in points if point[2] >= TARGET), None)
    outcome = f"reaches {TARGET} after {first[1]:,} steps and {first[0]:.1f} s" if first else f"never reaches {TARGET}"
    print(
        f"{algo} {outcome}. Its best in {result['steps']:,} steps and {result['train_seconds']:.1f} s is "
        f"{max(point[2] for point in points):.2f}, and its peak memory is {peak_mib:.0f} MiB.",
        flush=True,
    )
    return first and first[0]


def stop_after(seconds: float) -> tuple[str, str]:
    return "-params", f"callback:{json.dumps({'benchmarks.time_limit.StopAfter': {'seconds': seconds}})}"


def main() -> None:
    parser = parser_with_device(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--factor", type=float, default=3.5, help="which includes the time for scoring")
    parser.add_argument("--seconds", type=float, default=45, help="after which AdRIL is stopped")
    args = parser.parse_args()
    flags: tuple[object, ...] = ("--seed", args.seed, "--device", args.device)
    if (seconds := train("adril", *flags, *stop_after(args.seconds))) is None:
        sys.exit("So there is no time to compare with.")
    flags += ("-n", 300_000, *stop_after(args.factor * seconds))
    train("gail", *flags, "-conf", "leaderboard/hyperparams/gail_hopper.yml")
    train("sqil", *flags)


if __name__ == "__main__":
    main()
