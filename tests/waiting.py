"""Waits for another thread, process or machine."""

import time


def wait_until(condition, seconds=90, step=0.01):
    """Returns what `condition` gave, once that is true."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(step)
    return result
