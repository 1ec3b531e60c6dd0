import numpy as np

from edge_agent.learning.head import Head
from edge_agent.learning.metric import Metric


def test_the_closed_form_equals_learning_again_without_each_answer():
    points = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    answers = [{"abc"[place % 3]: 1.0} for place in range(12)]
    metric = Metric.even([3]).scaled_to(points)

    def head_of(places):
        blank = Head(metric, np.empty_like(points))
        return blank.extended(points[places], [answers[place] for place in places])

    scores = head_of([*range(12)]).left_out_scores()
    for left_out in range(3, 12):
        head = head_of([place for place in range(12) if place != left_out])
        expected = head.score(points[[left_out]]).by_key[0]
        np.testing.assert_allclose(scores[:, left_out], expected, atol=1e-3)
