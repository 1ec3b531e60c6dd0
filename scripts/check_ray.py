#!/usr/bin/env python3
"""Prove deploy/ray: kill one of two Ray nodes while agents offload, and count their answers.

Ray gets a virtual environment of its own, and runs in namespaces with no network but loopback,
which also end all of its processes. Needs Linux, `unshare` and `ip`.
"""

import argparse
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import venv
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RECIPE = ROOT / "deploy" / "ray"
RAY = "ray[serve]==2.61.*"
AGENTS = 3
SAMPLES = 400
SAMPLES_PER_S = 8
KILL_AFTER = 80
TIMEOUT_S = 180


def run_isolated(environment):
    python = environment / "bin" / "python"
    if not python.exists():
        venv.create(environment, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-q", RAY, "psutil", "-e", ROOT], check=True)
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        # Without this file Ray asks the clouds' metadata services where it runs, reporting or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": os.pathsep.join([str(python.parent), os.environ["PATH"], "/usr/sbin"]),
            "PYTHONPATH": str(RECIPE),
            "EDGE_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray runs replicas at a low priority, and here they share the machine with the agents.
            "RAY_worker_niceness": "0",
            # Despite its name, this makes Ray use loopback without looking for an outside route.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        namespaces = [
            "unshare",
            "--map-root-user",
            "--net",
            "--pid",
            "--mount-proc",
            "--kill-child",
        ]
        command = [*namespaces, python, Path(__file__).resolve(), "--inside"]
        return subprocess.run(command, env=variables, cwd=home).returncode


def wait_until(what, condition, *needed_processes):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline_s or any(process.poll() for process in needed_processes):
            fail(f"gave up waiting for {what}")
        time.sleep(0.5)


def fail(why):
    sys.stdout.flush()
    for log in sorted(Path().glob("*.log")):
        print(f"--- {log}", *log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
    sys.exit(f"FAILED: {why}")


def start(name, command):
    with Path(f"{name}.log").open("w") as log:
        return subprocess.Popen(command.split(), stdout=log, stderr=log)


def is_running():
    from ray import serve

    status = serve.status().applications.get("edge-server")
    return status is not None and status.status == "RUNNING"


def deploy():
    """Start both nodes and the recipe. Return the second node's pids and the server's URL."""
    import ray
    import yaml
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.add_node(num_cpus=1, include_dashboard=False)
    worker = cluster.add_node(num_cpus=1)
    ray.init(cluster.address, logging_level="ERROR", log_to_driver=False)
    config = yaml.safe_load((RECIPE / "serve.yaml").read_text())
    # These two nodes share an address, so only one can have the port.
    config["proxy_location"] = "HeadOnly"
    config["http_options"]["host"] = "127.0.0.1"
    # Small models, so that the surviving replica has room even on a busy machine.
    config["applications"][0]["args"] = {"model": "fashion-large"}
    Path("serve.yaml").write_text(yaml.safe_dump(config))
    serve = start("serve", f"serve run serve.yaml --address {cluster.address}")
    # Each node has one core, and each of the two replicas needs one.
    wait_until("a replica on each node", is_running, serve)
    pids = [process.pid for _, process in worker.live_processes()]
    return pids, f"http://127.0.0.1:{config['http_options']['port']}"


def feed(numbers):
    """Put pictures into the folder that every agent watches."""
    from PIL import Image

    for number in numbers:
        Image.effect_noise((64, 64), 1 + number % 99).resize((224, 224)).save("next.jpg")
        Path("next.jpg").rename(f"pictures/{number:04}.jpg")
        time.sleep(1 / SAMPLES_PER_S)


def results(agent):
    path = Path(f"{agent}.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def check():
    import psutil

    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("not in namespaces of its own: run this without --inside")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # In this namespace only: with no name server listed, look-ups stay on loopback too.
    subprocess.run(["mount", "--bind", os.devnull, "/etc/resolv.conf"], check=True)
    pids, url = deploy()
    print("two nodes, a replica on each", flush=True)

    Path("pictures").mkdir()
    agents = {
        name: start(
            name,
            "edge-agent --model fashion-small --policy always-offload --source pictures --watch "
            f"--server {url} --limit {SAMPLES} --output {name}.jsonl",
        )
        for name in (f"agent-{number}" for number in range(AGENTS))
    }
    feed([0])
    wait_until("the agents", lambda: all(map(results, agents)), *agents.values())
    feed(range(1, KILL_AFTER))
    # Frozen first, as when a machine loses power, so that requests are caught on their way to it.
    node = [p for top in map(psutil.Process, pids) for p in (top, *top.children(recursive=True))]
    for process in node:
        process.suspend()
    feed(range(KILL_AFTER, KILL_AFTER + 2 * SAMPLES_PER_S))
    for process in node:
        process.kill()
    print(f"killed the second node ({len(node)} processes)", flush=True)
    feed(range(KILL_AFTER + 2 * SAMPLES_PER_S, SAMPLES))
    wait_until("the last answers", lambda: None not in [a.poll() for a in agents.values()])

    expected = [f"{number:04}.jpg" for number in range(SAMPLES)]
    for name, agent in agents.items():
        answers = sorted(results(name), key=lambda result: result["id"])
        deciders = [answer.get("decided_by") for answer in answers]
        reasons = Counter(a["reason"] for a in answers if a.get("decided_by") == "fallback")
        print(f"{name}: {len(answers)} answers, {deciders.count('server')} by the server, ", end="")
        print(f"{reasons.total()} fallbacks {dict(reasons)}")
        if agent.returncode or [a["id"] for a in answers if "label" in a] != expected:
            fail(f"{name} did not give exactly one answer for every sample")
        if set(deciders[: KILL_AFTER // 2] + deciders[-KILL_AFTER // 2 :]) != {"server"}:
            fail(f"{name} was not served both before the kill and after it")
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    print(f"attempts to reach beyond loopback: {counts[names.index('OutNoRoutes')]}")
    print("passed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--venv",
        type=Path,
        default=Path.home() / ".cache" / "edge-agent" / "ray-venv",
        help="Ray's environment, made if it is missing (default: %(default)s)",
    )
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sys.exit(check() if arguments.inside else run_isolated(arguments.venv.absolute()))
