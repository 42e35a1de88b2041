"""The time and peak memory of the whole `leaderboard` command as results grow. Needs Linux or macOS."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.timing import ROOT, run_zoo

ALGOS, SEEDS = 20, 5


def write_results(folder: Path, count: int) -> None:
    """Copies of a real result, a hundred to a task."""
    result = json.loads((ROOT / "leaderboard/control/qep/Acrobot-v1_1/result.json").read_text())
    for index in range(count):
        algo, env, shift = f"algo{index // SEEDS % ALGOS}", f"Task{index // SEEDS // ALGOS}-v0", index * 37 % 101
        own = {"algo": algo, "env": env, "seed": index % SEEDS, "mean": result["mean"] + shift}
        own["scores"] = [score + shift for score in result["scores"]]
        (run := folder / algo / f"{env}_{index}").mkdir(parents=True)
        (run / "result.json").write_text(json.dumps(result | own))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[10, 1000, 10_000])
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as folder:
            write_results(Path(folder), count)
            for flags in ([], ["--html", f"{folder}/page.html"]):
                seconds, mib, _ = run_zoo("leaderboard", folder, *flags)
                print(f"{count:6,} results {''.join(flags[:1]):6} {seconds:5.1f} s {mib:5.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
