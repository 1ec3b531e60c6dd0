"""Turns an entry of the history back into what the model and the learner take."""

import numpy as np

from edge_agent.learning.metric import Features
from edge_agent.model.images import Cropped
from edge_agent.pipeline.local_model import LocalModel
from edge_agent.records import Entry, Sample
from edge_agent.sources.caller import to_sample
from edge_agent.storage.batch import Content
from edge_agent.storage.history import History


def stored_sample(entry: Entry, content: Content, model: LocalModel) -> Sample:
    """It has no payload if none was stored, or if this model takes another kind."""
    if content.row and model.classifier.features:
        return to_sample(content.row, entry.id, model.classifier.features)
    picture = Cropped(content.picture) if content.picture and model.classifier.fit else None
    return Sample(entry.id, picture)


def stored_features(entry: Entry, history: History, model: LocalModel) -> Features | None:
    """Those of the original sample, so that a small stored picture teaches as exactly as it."""
    stored, maker = history.features(entry), model.classifier.fingerprint.encode()
    if not (model.student and stored and stored.startswith(maker)):
        return None
    example = model.student.learner.knowledge.head.room[0]
    is_whole = len(stored) == len(maker) + example.nbytes
    return np.frombuffer(stored, example.dtype, offset=len(maker)) if is_whole else None
