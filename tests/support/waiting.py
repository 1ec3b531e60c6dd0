"""Waiting for what another thread or process does."""

import time


def wait_until(condition, timeout_s=60):
    give_up_at_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < give_up_at_s, "the condition never came true"
        time.sleep(0.01)
    return value
