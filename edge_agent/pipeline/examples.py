"""Brings the examples that the learner holds into line with the user's folder."""

import hashlib
import logging
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.escaping import first_few, printable
from edge_agent.learning.learner import corrections_in
from edge_agent.pipeline.example_folder import find_examples
from edge_agent.pipeline.local_model import LocalModel, Observation
from edge_agent.records import Sample
from edge_agent.sources.files import read_image
from edge_agent.system import systemd

log = logging.getLogger(__name__)


def learn_examples(model: LocalModel, root: Path) -> str:
    """Learn the new pictures, forget those that have gone, and say how well they are known."""
    student = model.student
    if not (student and model.classifier.fit):
        raise ConfigError(
            "--examples takes pictures, and the model reads rows: see edge-agent train"
        )
    folder, learner = find_examples(root, model.task.labels), student.learner
    chosen = _newest(folder.by_class, learner.max_examples)
    examples = learner.knowledge.examples
    held = {examples[at] for at in examples.keys() - corrections_in(examples).keys()}
    names, new, faults = dict[str, str](), dict[str, Observation](), list[tuple[Path, str]]()
    for name, path in _interleaved(chosen):
        systemd.notify("EXTEND_TIMEOUT_USEC=60000000")
        try:
            content, _ = read_image(path)
            digest = hashlib.sha256(name.encode() + b"\0" + content).hexdigest()[:16]
            if digest not in held and digest not in new:
                seen = model.observe(Sample(digest, content))
                if seen.reading is None:
                    raise SampleError(seen.sample.error)
                new[digest] = replace(seen, sample=Sample(digest, None))
            names[digest] = name
        except SampleError as error:
            faults.append((path, str(error)))
    if unread := [name for name in chosen if name not in names.values()]:
        path, why = next(fault for fault in faults if fault[0] in chosen[unread[0]])
        raise ConfigError(
            printable(
                f"no example of {first_few(unread)} can be read ({path}: {why}): replace them"
            )
        )
    strays = [(path, "it is in no class's subfolder") for path in folder.strays]
    if left_out := faults + strays:
        first = printable("{}: {}".format(*left_out[0]))
        log.warning(
            "left out %d of the examples, such as %s: fix or remove them", len(left_out), first
        )

    gone = held - names.keys()
    learner.forget(lambda _, digest: digest in gone)
    for digest, seen in new.items():
        (revised,) = model.revise([seen])
        assert revised.question is not None
        student.learn_example(revised.question, names[digest], digest)

    pictures = sum(map(len, folder.by_class.values()))
    surplus = f", the newest of {pictures:,}" * (pictures > learner.max_examples)
    return (
        f"{len(names)} examples of {len(chosen)} classes ({len(new)} new{surplus}); "
        f"leave-one-out accuracy {learner.accuracy_on_examples():.3f}"
    )


def _newest(by_class: dict[str, list[Path]], room: int) -> dict[str, list[Path]]:
    """The classes share the room evenly. The newest get it, so that an added picture counts."""

    def arrived_ns(path: Path) -> int:
        with suppress(OSError):
            return path.lstat().st_ctime_ns  # A copy may keep an old time of modification.
        return 0

    ranked = (sorted(paths, key=arrived_ns, reverse=True) for paths in by_class.values())
    taken = set([path for turn in zip_longest(*ranked) for path in turn if path][:room])
    kept = {name: [path for path in paths if path in taken] for name, paths in by_class.items()}
    return {name: paths for name, paths in kept.items() if paths}


def _interleaved(by_class: dict[str, list[Path]]) -> list[tuple[str, Path]]:
    """Each class spread evenly, since the calibration would take a run of one for a trend."""
    spread = [
        ((place + 0.5) / len(paths), name, path)
        for name, paths in by_class.items()
        for place, path in enumerate(paths)
    ]
    return [(name, path) for _, name, path in sorted(spread)]
