"""Whose learning a saved state is: fingerprints, and the classes if a user chose them."""

import json
from collections.abc import Sequence
from typing import TypeAlias

Identity: TypeAlias = dict[str, str]


def identity_of(model: str, task: str, classes: Sequence[str] = ()) -> Identity:
    return {"model": model, "task": task} | ({"classes": json.dumps(classes)} if classes else {})


def classes_in(identity: Identity) -> tuple[str, ...]:
    return tuple(json.loads(identity.get("classes", "[]")))


def keeps_answers(old: Identity, new: Identity) -> bool:
    """Answers are kept by name, so they stay true when classes are added or change places."""
    same_otherwise = {**old, "classes": ""} == {**new, "classes": ""}
    return same_otherwise and set(classes_in(old)) <= set(classes_in(new))
