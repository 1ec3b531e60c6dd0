#!/usr/bin/env python3
"""Run device models against one server over labelled photos, and compare the policies alone.

Each FOLDER holds photos, and a labels.csv with the columns `file` and `name`.
"""

import argparse
import csv
import random
from pathlib import Path

from edge_agent import Agent
from edge_agent.formats.fitting import aligned

POLICIES = ("always-local", "hi-bayes", "always-offload")


def true_names(folders: list[Path]) -> dict[Path, str]:
    truth = {}
    for folder in folders:
        with (folder / "labels.csv").open(newline="", encoding="utf-8-sig") as file:
            truth |= {folder / row["file"]: row["name"] for row in csv.DictReader(file)}
    return truth


def run(truth: dict[Path, str], **options: object) -> list[str]:
    with Agent(deadline=120, in_flight=2, seed=1, learn=False, **options) as agent:
        answers = {photo: agent.submit(photo) for photo in truth}
    right = sum(
        answers[photo].result().label.partition(",")[0] == name for photo, name in truth.items()
    )
    status = agent.status()
    if status["fallbacks"] or status["errors"]:
        raise SystemExit(f"some photos got no proper answer: {status['link']}")
    cost = (len(truth) - right + status["channel_cost"]) / len(truth)
    share = status["offloads"] / len(truth)
    return [
        f"{right / len(truth):.3f}",
        f"{share:.1%}",
        f"{status['link_bytes'] / 1e6:.1f}",
        f"{cost:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--server", required=True)
    parser.add_argument("--model", nargs="+", default=["mobilenet-v2"])
    parser.add_argument("--cost-offload", type=float, default=0.3)
    arguments = parser.parse_args()
    truth = true_names(arguments.folders)
    # Folder by folder, the classes would come in runs, as no mixed stream does.
    truth = dict(random.Random(0).sample(sorted(truth.items()), len(truth)))
    options = {"server": arguments.server, "cost_offload": arguments.cost_offload}
    table = [["model and policy", "accuracy", "offloaded", "MB", "cost a photo"]]
    for model in arguments.model:
        for policy in POLICIES:
            table.append(
                [
                    f"{Path(model).stem}, {policy}",
                    *run(truth, model=model, policy=policy, **options),
                ]
            )
    print(aligned(table))


if __name__ == "__main__":
    main()
