from itertools import product
from math import comb, prod

import pytest

from skillyard.evals.verdict import Tally, difference, verdict


def verdict_of(*tallies):
    return verdict(difference(Tally(*tally) for tally in tallies))


@pytest.mark.parametrize(
    ("tally", "low", "high"), [((10, 9, 3), 0.17, 0.8406), ((10, 10, 0), 0.6636, 1), ((10, 0, 0), -0.2879, 0.2879)]
)
def test_the_interval_of_one_case_is_miettinen_and_nurminens(tally, low, high):
    found = difference([Tally(*tally)])
    assert (found.low, found.high) == pytest.approx((low, high), abs=1e-4)


def test_three_trials_decide_only_if_all_of_them_differ_and_fewer_never():
    tallies = [(count, *pair) for count in range(4) for pair in product(range(count + 1), repeat=2)]
    decided = {tally: verdict_of(tally) for tally in tallies if verdict_of(tally) != "unclear"}
    assert decided == {(3, 3, 0): "better", (3, 0, 3): "worse"}


def test_easy_cases_do_not_hide_a_broken_one_and_a_few_stray_failures_decide_nothing():
    easy, broken, stray = (3, 3, 3), (3, 0, 3), (3, 2, 3)
    assert {verdict_of(broken, *[easy] * count) for count in (2, 9, 199)} == {"worse"}
    assert [verdict_of(*[stray] * count, *[easy] * (10 - count)) for count in (3, 4)] == ["unclear", "worse"]
    assert [verdict_of((10, passed, 10)) for passed in (7, 6)] == ["unclear", "worse"]


@pytest.mark.parametrize(("cases", "trials"), [*((1, trials) for trials in range(1, 21)), (2, 3), (3, 2), (5, 1)])
def test_equal_skills_are_seldom_called_worse(cases, trials):
    outcomes = product(product(range(trials + 1), repeat=2), repeat=cases)
    worse = [outcome for outcome in outcomes if verdict_of(*((trials, *pair) for pair in outcome)) == "worse"]
    for rate in (0.1, 0.2, 0.3, 0.4, 0.5):
        chance = [comb(trials, count) * rate**count * (1 - rate) ** (trials - count) for count in range(trials + 1)]
        assert sum(prod(chance[ours] * chance[theirs] for ours, theirs in outcome) for outcome in worse) < 0.04
