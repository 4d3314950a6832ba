from itertools import pairwise

from skillyard.webhooks.queue import next_attempt_at


def test_the_waits_double_up_to_an_hour_and_end_after_three_days():
    times = [0]
    while at := next_attempt_at(times[-1], created_at=0, failures=len(times), first_wait=5):
        times.append(at)
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert waits[:4] == [5, 10, 20, 40] and max(waits) == waits[-1] == 3600
    assert 71 * 3600 < times[-1] <= 72 * 3600
