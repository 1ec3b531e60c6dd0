import random
import threading
import time

from edge_agent.pipeline.pump import MIN_SHARED_WORK_S, Pump
from edge_agent.records import Row, Sample


def test_order_holds_as_work_moves_between_this_thread_and_the_pool():
    rng, threads, delivered = random.Random(0), set(), []
    samples = [Sample(str(place), bytes(rng.random() < 0.3)) for place in range(300)]

    def observe(sample):
        threads.add(threading.current_thread())
        until_s = time.thread_time() + 2 * MIN_SHARED_WORK_S * len(sample.payload)
        while time.thread_time() < until_s:
            pass
        return sample

    Pump(observe, delivered.extend, lambda: False, threads=3).run(samples, limit=290)
    assert delivered == samples[:290]
    assert threading.current_thread() in threads and len(threads) > 1


def test_rows_keep_their_order_among_unreadable_ones():
    rng, delivered = random.Random(0), []
    samples = [Sample(str(n), Row([], [], []) if rng.random() < 0.98 else None) for n in range(500)]
    Pump(lambda sample: sample, delivered.extend, lambda: False, threads=1).run(samples, None)
    assert delivered == samples
