"""Whose learning a saved state is: fingerprints, and the classes if a user chose them."""

import json
from collections.abc import Sequence
from typing import TypeAlias

Identity: TypeAlias = dict[str, str]


def identity_of(model: str, task: str, classes: Sequence[str], positive: Sequence[str]) -> Identity:
    """`classes` is empty where the task has the model's own, which `task` then stands for."""
    chosen = {"classes": json.dumps(classes), "positive": json.dumps(positive)} if classes else {}
    return {"model": model, "task": task} | chosen


def classes_in(identity: Identity) -> tuple[str, ...]:
    return tuple(json.loads(identity.get("classes", "[]")))


def sides_in(identity: Identity) -> dict[str, bool]:
    """Whether each class is positive, if just two were chosen."""
    classes = classes_in(identity)
    return {n: n in json.loads(identity["positive"]) for n in classes if len(classes) == 2}


def keeps_answers(old: Identity, new: Identity) -> bool:
    """An answer names its class, so it stays true as long as that class is one of the task's."""
    is_same = all(old.get(part) == new.get(part) for part in ("model", "task"))
    return is_same and set(classes_in(old)) <= set(classes_in(new))
