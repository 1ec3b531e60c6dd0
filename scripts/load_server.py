#!/usr/bin/env python3
"""Measure edge-server under load, and exit with 1 if it breaks a promise.

    scripts/load_server.py [--images FOLDER] [edge-server options; default: --model mobilenet-v2]

The server gets --server-cores to itself, and the load comes from the other cores. Linux only.
"""

import argparse
import asyncio
import io
import itertools
import json
import os
import random
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np
import psutil
from PIL import Image

from edge_agent.commands.demo.server import loopback_server
from edge_agent.formats.options import add_options, settings_from
from edge_agent.model.bundled import MODELS
from edge_agent.model.images import IMAGE_SUFFIXES
from edge_agent.policy import Costs, make_policy
from edge_agent.policy.base import to_level
from server_stub.backends import load_backend
from server_stub.backends.base import Query
from server_stub.config import ServerSettings
from server_stub.inference import WAIT_MARGIN

CONNECTIONS = 200
PICTURES = 100
DEVICES = 8
ROUNDS = 3


class Exchange(NamedTuple):
    picture: int
    status: int
    body: bytes
    latency_s: float

    @property
    def answer(self):
        return {key: value for key, value in json.loads(self.body).items() if key != "channel_cost"}


class Client:
    """Ready-made requests over kept-alive connections, so that the load costs little to make."""

    def __init__(self, address, pictures):
        head = b"POST /v1/classify HTTP/1.1\r\nHost: load\r\nContent-Length: %d\r\n\r\n"
        self._address = address
        self._requests = [head % len(picture) + picture for picture in pictures]
        self._order = itertools.cycle(range(len(pictures)))
        self._idle = []

    async def ask(self):
        picture, started_s = next(self._order), time.monotonic()
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection(*self._address)
        )
        writer.write(self._requests[picture])
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        self._idle.append((reader, writer))
        return Exchange(picture, int(head[9:12]), body, time.monotonic() - started_s)


def load_pictures(folder):
    if folder:
        files = sorted(path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
        return [path.read_bytes() for path in files[:: max(1, len(files) // PICTURES)]]
    # Colour collages of the demo's samples, about as large as the JPEG that an agent uploads.
    tiles = np.load(MODELS / "fashion-samples" / "samples.npz")["images"]
    pictures = []
    for number in range(PICTURES):
        chosen = np.random.default_rng(number).choice(tiles, (4, 4, 3))
        collage = Image.fromarray(chosen.transpose(0, 3, 1, 4, 2).reshape(112, 112, 3))
        collage.resize((224, 224)).save(file := io.BytesIO(), "JPEG", quality=90)
        pictures.append(file.getvalue())
    return pictures


def run_alone(backend, pictures, cores, duration_s):
    """Samples, seconds and CPU seconds of the decoder and model with no server around them."""

    def classify(picture):
        if hasattr(backend, "classifier"):
            return backend.classifier.classify_picture(picture)
        return backend.answer([Query(None, picture)])

    def work(_):
        os.sched_setaffinity(0, cores)
        count = 0
        while time.monotonic() < started_s + duration_s:
            classify(pictures[count % len(pictures)])
            count += 1
        return count

    started_s, cpu_s = time.monotonic(), time.process_time()
    with ThreadPoolExecutor(backend.workers) as pool:
        count = sum(pool.map(work, range(backend.workers)))
    return count, time.monotonic() - started_s, time.process_time() - cpu_s


async def keep_asking(client, duration_s):
    exchanges, end_s = [], time.monotonic() + duration_s
    while time.monotonic() < end_s:
        exchanges.append(await client.ask())
        if exchanges[-1].status == 503:
            await asyncio.sleep(min(1, end_s - time.monotonic()))
    return exchanges


async def at_rate(rate_per_s, duration_s, act):
    """Start `act` at random moments, whether or not the earlier ones have ended."""
    arrivals, tasks = random.Random(0), []
    started_s = due_s = time.monotonic()
    while (due_s := due_s + arrivals.expovariate(rate_per_s)) < started_s + duration_s:
        await asyncio.sleep(due_s - time.monotonic())
        tasks.append(asyncio.create_task(act()))
    return await asyncio.gather(*tasks)


class Trial:
    def __init__(self, url, settings, pictures, duration_s):
        self.settings, self.duration_s = settings, duration_s
        (self.server,) = psutil.Process().children()
        self.pictures = pictures
        self.client = Client((urlsplit(url).hostname, urlsplit(url).port), pictures)
        self.broken = []

    def expect(self, kept, promise):
        if not kept:
            self.broken.append(promise)

    def server_cpu_s(self):
        return sum(self.server.cpu_times()[:2])

    async def one_at_a_time(self):
        exchanges = [await self.client.ask() for _ in self.pictures]
        if refused := [exchange.body for exchange in exchanges if exchange.status != 200]:
            sys.exit(f"the server refused a picture: {refused[0].decode()}")
        self.reference = {exchange.picture: exchange.answer for exchange in exchanges}
        print(
            f"one at a time: median {np.median([e.latency_s for e in exchanges]) * 1e3:.1f} ms; "
            f"{np.mean([len(picture) for picture in self.pictures]):,.0f} bytes up, "
            f"{np.mean([len(e.body) for e in exchanges]):,.0f} down"
        )

    async def many_connections(self, measure_alone):
        """Alternates with the model alone, so that a drifting machine affects both alike."""
        alone, served, answered = np.zeros(3), np.zeros(3), []
        for _ in range(ROUNDS):
            alone += measure_alone(self.duration_s / ROUNDS)
            started_s, cpu_s = time.monotonic(), self.server_cpu_s()
            askers = (
                keep_asking(self.client, self.duration_s / ROUNDS) for _ in range(CONNECTIONS)
            )
            done = [e for some in await asyncio.gather(*askers) for e in some if e.status == 200]
            served += len(done), time.monotonic() - started_s, self.server_cpu_s() - cpu_s
            answered += done
        for name, (count, wall_s, cpu_s) in ("alone", alone), (f"{CONNECTIONS} clients", served):
            print(f"{name}: {count / wall_s:.1f} a second, {cpu_s / count * 1e3:.2f} ms CPU each")
        self.capacity = served[0] / served[1]
        share, cpu_share = (served[0] / served[1:]) / (alone[0] / alone[1:])
        differing = sum(e.answer != self.reference[e.picture] for e in answered)
        print(
            f"  {share:.1%} of the model and decoder alone ({cpu_share:.1%} by CPU time); "
            f"{differing} of {len(answered):,} answers differ from one at a time"
        )
        self.expect(share >= 0.85, "85% of the model and decoder alone")
        self.expect(not differing, "the same answers as one at a time")

    async def overload(self):
        exchanges = await at_rate(2 * self.capacity, self.duration_s, self.client.ask)
        answered = [e.latency_s for e in exchanges if e.status == 200]
        shed = [e.latency_s for e in exchanges if e.status == 503]
        print(
            f"twice capacity: {len(answered):,} answered (median {np.median(answered):.2f} s, "
            f"longest {max(answered):.2f} s); {len(shed):,} shed with 503 "
            f"(median {np.median(shed or 0) * 1e3:.1f} ms)"
        )
        self.expect(shed and len(answered) + len(shed) == len(exchanges), "shedding with 503")
        self.expect(max(answered) < self.settings.max_wait_s * WAIT_MARGIN + 1, "bounded latency")

    async def fleet(self):
        """The devices' scores and labels are simulated. Their policies and costs are real."""
        scene = random.Random(1)
        policies = [
            make_policy("hi-bayes", Costs.for_many_classes(), seed=seed) for seed in range(DEVICES)
        ]

        async def frame():
            policy, confidence = scene.choice(policies), scene.uniform(0.2, 1)
            was_right = scene.random() < confidence
            decision = policy.decide(to_level(confidence))
            if not decision.offload:
                return None
            exchange = await self.client.ask()
            cost = json.loads(exchange.body).get("channel_cost")
            policy.learn(decision, None if cost is None else float(was_right), cost)
            return exchange

        print(f"a fleet of {DEVICES} hi-bayes policies, in the last third of each phase:")
        shares = []
        for phase, load in ("calm", 0.8), ("rush", 3.2), ("calm again", 0.8):
            frames = await at_rate(load * self.capacity, 2 * self.duration_s, frame)
            frames = frames[-len(frames) // 3 :]
            offloads = [exchange for exchange in frames if exchange]
            costs = [json.loads(e.body)["channel_cost"] for e in offloads if e.status == 200]
            shares.append(len(offloads) / len(frames))
            print(
                f"  {phase}: {load * self.capacity:.0f} frames a second, {shares[-1]:.0%} "
                f"offloaded at a cost of {np.mean(costs):.2f}, {len(offloads) - len(costs)} shed"
            )
        calm, rush, calm_again = shares
        self.expect(rush < 0.75 * calm, "the fleet backs off")
        self.expect(calm_again > 0.85 * calm, "the fleet returns")

    async def drain(self):
        count = max(1, min(CONNECTIONS, int(self.capacity * self.settings.max_wait_s / 2)))
        asking = [asyncio.create_task(self.client.ask()) for _ in range(count)]
        await asyncio.sleep(0.1)
        waiting = sum(not task.done() for task in asking)
        self.server.terminate()
        outcomes = await asyncio.gather(*asking, return_exceptions=True)
        lost = sum(getattr(outcome, "status", None) != 200 for outcome in outcomes)
        status = self.server.wait()
        print(f"SIGTERM with {waiting} requests in hand: {lost} lost, exit status {status}")
        self.expect(not lost and status == 0, "draining on SIGTERM")

    async def run(self, measure_alone, with_fleet):
        await self.one_at_a_time()
        await self.many_connections(measure_alone)
        await self.overload()
        if with_fleet:
            await self.fleet()
        await self.drain()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--images", type=Path, help="upload these instead of made-up pictures")
    parser.add_argument("--seconds", type=float, default=9, help="the length of each measurement")
    parser.add_argument("--server-cores", type=int, default=1)
    parser.add_argument("--no-fleet", action="store_true", help="for slow models: it needs frames")
    arguments, server_arguments = parser.parse_known_args()
    server_arguments = server_arguments or ["--model", "mobilenet-v2"]
    server_parser = argparse.ArgumentParser(prog="edge-server")
    add_options(server_parser, ServerSettings)
    settings = settings_from(server_parser.parse_args(server_arguments), ServerSettings)

    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cores = sorted(os.sched_getaffinity(0))
    server_cores = cores[: arguments.server_cores]
    os.sched_setaffinity(0, server_cores)
    pictures, backend = load_pictures(arguments.images), load_backend(settings)
    print(f"{backend.description}\non {len(server_cores)} of {len(cores)} cores")
    run_alone(backend, pictures, server_cores, duration_s=0.5)
    with loopback_server(server_arguments, token=None) as url:
        os.sched_setaffinity(0, cores[arguments.server_cores :] or cores)
        trial = Trial(url, settings, pictures, arguments.seconds)
        asyncio.run(
            trial.run(
                lambda duration_s: run_alone(backend, pictures, server_cores, duration_s),
                with_fleet=not arguments.no_fleet,
            )
        )
    if trial.broken:
        sys.exit("not met: " + "; ".join(trial.broken))


if __name__ == "__main__":
    main()
