"""Follows a camera's visits as always-offload would, so that its cost is not overstated."""

from msgspec.structs import replace

from edge_agent.events.visits import Sighting, Visits


def would_share(visits: Visits, seen: Sighting, label: str, positive: bool | None) -> bool:
    """Whether the frame would get the visitor's last answer, given the plain model's.

    `visits` is kept for this alone. The agent's final answers stand in for the server's.
    """
    result, seen = seen.result, replace(seen, picture=None)
    is_shared = visits.settled_answer(label, positive, seen.time_s) is not None
    if is_shared or result.reason == "unchanged":
        visits.add(replace(seen, result=replace(result, decided_by="repeat")))
    else:
        asked = replace(result, decided_by="server", local_label=label)
        visits.add(replace(seen, result=asked))
    return is_shared
