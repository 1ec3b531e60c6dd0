"""The cost card's bars, against real runs of the policies that they stand for."""

import io
import json
import subprocess

import pytest
from PIL import Image

from edge_agent import Agent
from support.agents import clothes
from support.cameras import FFMPEG, needs_ffmpeg
from support.servers import running_server

PRICES = {"cost_fn": 1, "cost_fp": 1, "cost_offload": 0.2}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each policy's status and results on one MJPEG video, and each frame's true class.

    Every 20 s, coats pass before an empty scene for 8 s.
    """
    folder, (images, is_coat) = tmp_path_factory.mktemp("film"), clothes()
    coats, empty, stream = iter(images[is_coat]), images[~is_coat][0], io.BytesIO()
    truth = {f"film.avi#{n + 1}": n % 40 >= 24 for n in range(320)}
    for has_coat in truth.values():
        Image.fromarray(next(coats) if has_coat else empty).convert("RGB").save(
            stream, "JPEG", quality=95
        )
    coding = ["-f", "mjpeg", "-r", "2", "-i", "-", "-c", "copy", folder / "film.avi"]
    subprocess.run([*FFMPEG, *coding], input=stream.getvalue(), check=True)
    rows = (f"{id},{'coat' if has_coat else 'other'}\n" for id, has_coat in truth.items())
    (folder / "answers.csv").write_text("id,label\n" + "".join(rows))
    options = {"model": "fashion-small", "source": str(folder / "film.avi"), "seed": 0, **PRICES}
    statuses, results = {}, {}
    with running_server("--answers", folder / "answers.csv") as url:
        for policy in ("hi-bayes", "always-offload", "always-local"):
            output = folder / f"{policy}.jsonl"
            with Agent(server=url, policy=policy, output=output, deadline=60, **options) as agent:
                agent.run()
            statuses[policy] = agent.status()
            results[policy] = [json.loads(line) for line in output.read_text().splitlines()]
    return statuses, results, truth


@needs_ffmpeg
def test_the_always_offload_bar_is_what_that_agent_pays(runs):
    statuses, results, _ = runs
    paid = statuses["always-offload"]["channel_cost"]
    assert any(result["reason"] == "visit" for result in results["always-offload"])
    for policy in ("hi-bayes", "always-offload"):
        assert statuses[policy]["cost"]["always_offload"] == pytest.approx(paid, rel=0.1)


@needs_ffmpeg
def test_the_other_bars_hold_what_those_agents_lose(runs):
    statuses, results, truth = runs

    def real_cost(policy):
        seen = [result for result in results[policy] if result["reason"] != "unchanged"]
        return sum(r["cost"] + (r["positive"] != truth[r["id"]]) for r in seen)

    assert real_cost("always-local") > 0
    for policy, status in statuses.items():
        for bar, real in (("so_far", policy), ("always_local", "always-local")):
            limits = status["cost"][bar]
            assert limits["low"] - 1e-6 <= real_cost(real) <= limits["high"] + 1e-6
