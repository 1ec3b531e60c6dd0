"""What an answer is worth to the learner, beyond settling its own sample."""

import math
from typing import NamedTuple

import numpy as np

from edge_agent.learning.metric import Floats

# Lessons are in errors saved. These values gave the least cost on real streams.
LESSON, FIRST_LESSON, NOVEL_LESSON = 0.26, 0.3, 0.08
LESSON_FOR_OWN_CLASSES = 1.7
"""Answers count for so much more where the model may know nothing of the classes."""
LESSON_BY_NOISE, LESSON_BY_NOVELTY = 0.2, 0.7
"""Each constant named BY is the power to which its cause is raised."""
AUDIT, AUDIT_FOR_STRANGERS, AUDIT_AFTER_CHANGE = 0.003, 0.4, 0.3
AUDIT_BY_NOVELTY, AUDIT_BY_DRIFT = 0.45, 3.0
FEW_ANSWERS = 1.0
"""A class stops being a stranger within a few times this many answers."""
RECENT_SAMPLES, USUAL_SAMPLES = 7, 100
USUAL_NOVELTY, USUAL_DRIFT, MAX_DRIFT = 0.5, 0.4, 2.0
"""Chance alone often takes novelty and drift up to their usual values."""


class Traffic(NamedTuple):
    """What the samples tell without an answer: how many came, and how unfamiliar they were."""

    samples: int = 0
    usual_log_variance: float = 0.0
    drift: float = 0.0
    """How far the last few were above the usual. A moved camera shows here within a few frames."""

    def after(self, variances: Floats) -> "Traffic":
        samples, usual, drift = self
        for log_variance in np.log(variances).tolist():
            samples += 1
            usual += (log_variance - usual) / (
                USUAL_SAMPLES if samples > 300 else (samples + 2) / 3
            )
            drift += (log_variance - usual - drift) / RECENT_SAMPLES
        return Traffic(samples, usual, drift)


def first_lessons(novelty: Floats, answers: int) -> Floats:
    """Per sample, what its answer saves however sure the forecast is, as the first of its kind."""
    strangeness = np.maximum(novelty - USUAL_NOVELTY, 0)
    return np.asarray(FIRST_LESSON / (1 + answers) + NOVEL_LESSON * strangeness, np.float32)


def lesson_rates(novelty: Floats, noise: float, traffic: Traffic, answers: int) -> Floats:
    """Per sample, the errors that its answer should save on later ones, for each unit of doubt.

    An answer teaches more if the sample is novel, if each answer has to serve many samples, and if
    answers follow a rule that can be learned.
    """
    samples_an_answer = (traffic.samples + 100) / (answers + 20)
    scale = LESSON * math.sqrt(samples_an_answer / 5) * (0.025 / noise) ** LESSON_BY_NOISE
    return np.asarray(scale * np.exp(LESSON_BY_NOVELTY * novelty), np.float32)


def audit_rates(novelty: Floats, strangers: float, traffic: Traffic) -> Floats:
    """Per sample, how often to ask anyway, if an offload costs a tenth of an error.

    What has not happened in n samples happens next with a chance of about 1 / n, and the cheapest
    rate of checking for it goes as the root of that.
    """
    rate = (AUDIT + AUDIT_FOR_STRANGERS * strangers) * math.sqrt(100 / (traffic.samples + 50))
    drift = min(max(traffic.drift, 0), MAX_DRIFT)
    # A plain change of scene is checked at once, however long the old one had lasted.
    rate = rate * math.exp(AUDIT_BY_DRIFT * drift) + AUDIT_AFTER_CHANGE * max(
        drift - USUAL_DRIFT, 0
    )
    return np.asarray(rate * np.exp(AUDIT_BY_NOVELTY * novelty), np.float32)


def strangers(answers_by_class: Floats, expected_classes: int) -> float:
    """The share of the classes to be expected that have had few answers, or none."""
    if not expected_classes:
        # A model's classes need not all turn up, but nobody classifies a stream of just one.
        return float(len(answers_by_class) == 1)
    missing = max(expected_classes - len(answers_by_class), 0)
    return float(missing + np.exp(-answers_by_class / FEW_ANSWERS).sum()) / expected_classes
