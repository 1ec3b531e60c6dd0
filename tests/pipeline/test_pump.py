import random
import threading
import time

from edge_agent.pipeline.pump import MIN_SHARED_WORK_S, Pump


def test_order_holds_as_work_moves_between_this_thread_and_the_pool():
    rng, threads, delivered = random.Random(0), set(), []
    samples = [(place, rng.random() < 0.3) for place in range(300)]

    def observe(sample):
        threads.add(threading.current_thread())
        until_s = time.thread_time() + 2 * MIN_SHARED_WORK_S * sample[1]
        while time.thread_time() < until_s:
            pass
        return sample

    Pump(observe, delivered.append, lambda: False, threads=3).run(samples, limit=290)
    assert delivered == samples[:290]
    assert threading.current_thread() in threads and len(threads) > 1
