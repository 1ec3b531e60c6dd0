"""Watch for foxes on a metered link: python wildlife_camera.py CAMERA SERVER_URL STATE_DIR

CAMERA is `picamera`, a device, a stream's URL or a video file. Prices are in cents.
"""

import sys

from edge_agent import Agent

camera, server, state_dir = sys.argv[1:]

with Agent(
    model="mobilenet-v2",
    positive=["red fox", "grey fox", "kit fox"],
    source=camera,
    fps=2,
    server=server,
    cost_fn=20,
    cost_fp=2,
    cost_per_mb=10,
    budget="200MB/month",
    state_dir=state_dir,
    output=f"{state_dir}/sightings.jsonl",
) as agent:
    agent.run()
print(f"{agent.status()['samples']} frames so far")
