"""Pass or fail each part on a line: python pass_fail_inspection.py SERVER_URL PHOTO...

The bundled model stands in for your own: here, a part fails if it is a coat.
"""

import sys

from edge_agent import Agent

server, *photos = sys.argv[1:]

# Shipping a bad part costs 40, scrapping a good one 5, and the line can wait half a second.
with Agent(
    model="fashion-small", server=server, cost_fn=40, cost_fp=5, cost_offload=0.5, deadline=0.5
) as agent:
    for photo in photos:
        result = agent.classify(photo, id=photo)
        if result.error:
            print(f"{photo}: AGAIN ({result.error})")
        else:
            print(f"{photo}: {'FAIL' if result.positive else 'PASS'} ({result.decided_by})")
