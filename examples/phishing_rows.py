"""Screen web sites by their features: python phishing_rows.py MODEL SERVER_URL SITES.csv

Train MODEL from your own labelled table with `edge-agent train`.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

from edge_agent import Agent

model, server, table = sys.argv[1:]

with (
    Agent(model=model, server=server, cost_fp=0.7, cost_fn=1, cost_offload=0.1) as agent,
    Path(table).open(newline="", encoding="utf-8-sig") as file,
):
    # submit() does not wait for the server, so offloads overlap with the following rows.
    answers = [agent.submit(row) for row in csv.DictReader(file)]

results = [answer.result() for answer in answers]
print(f"{sum(bool(result.positive) for result in results)} of {len(results)} sites flagged")
print(dict(Counter(result.decided_by or "error" for result in results)))
