import numpy as np
import pytest
from scipy.stats import norm

from undiffuse.ensembles import (
    Coverage,
    covered,
    crps,
    fit_inflation,
    inflated,
    rank_histogram,
    spread_and_error,
    widest_level,
)


def test_crps_of_four_normal_members_is_the_closed_form(rng):
    y, members = 0.7, rng.normal(size=(4, 200_000))
    exact = y * (2 * norm.cdf(y) - 1) + 2 * norm.pdf(y) - np.pi**-0.5
    assert crps(members, np.full(200_000, y)).mean() == pytest.approx(exact, abs=0.003)


def test_unknown_values_do_not_count():
    members = np.array([[1.0, np.nan, 0], [3, np.nan, 0], [np.nan, np.nan, 0]])
    truth = np.array([4.0, 1, np.nan])
    np.testing.assert_allclose(crps(members, truth), [1, np.nan, np.nan])
    np.testing.assert_allclose(covered(members, truth, 0.5), [0.25, np.nan, np.nan])


@pytest.mark.parametrize("count", [2, 8, 50])
@pytest.mark.parametrize("law", ["normal", "poisson"])
def test_one_more_member_is_covered_as_claimed_for_any_count_and_with_ties(rng, count, law):
    truth, *members = getattr(rng, law)(0.4, size=(count + 1, 50_000)).astype(float)
    assert covered(np.array(members), truth, 0.9).mean() == pytest.approx(0.9, abs=0.005)
    assert rank_histogram(np.array(members), truth, 5) == pytest.approx([0.2] * 5, abs=0.007)
    spread, error = spread_and_error(np.array(members), truth)
    assert spread == pytest.approx(error, rel=0.02)


def test_a_narrow_ensemble_covers_what_the_normal_law_says(rng):
    members, truth = rng.normal(0, 0.5, (1000, 4000)), rng.normal(size=4000)
    exact = 2 * norm.cdf(0.5 * norm.ppf(0.95)) - 1
    assert covered(members, truth, 0.9).mean() == pytest.approx(exact, abs=0.02)


def test_few_members_are_judged_at_a_level_where_a_collapsed_ensemble_covers_nothing(rng):
    members, truth = np.zeros((8, 100)), rng.normal(size=100)
    assert covered(members, truth, widest_level(8)).mean() == pytest.approx(0, abs=1e-9)
    assert widest_level(19) == widest_level(100) == 0.9


def test_the_margin_holds_the_true_coverage_although_a_cases_values_err_together(rng):
    errors = 0.8 * rng.normal(size=(1000, 20, 1)) + 0.6 * rng.normal(size=(1000, 20, 50))
    found = [Coverage.of((abs(each) < norm.ppf(0.9)) * 1.0, 0.8) for each in errors]
    assert 0.91 < np.mean([abs(each.share - 0.8) < each.margin for each in found]) < 0.97


@pytest.mark.parametrize(
    ("share", "cases", "unseen", "verdict"),
    [
        (0.8, 400, True, "calibrated"),
        (0.8, 400, False, "untested"),
        (0.8, 10, True, "undecided"),
        (0.73, 100, True, "undecided"),
        (0.73, 400, True, "overconfident"),
        (0.6, 400, False, "overconfident"),
        (0.96, 100, True, "underconfident"),
    ],
)
def test_calibrated_takes_unseen_cases_and_enough_of_them(share, cases, unseen, verdict):
    coverage = Coverage.of(1.0 * (np.arange(cases) < round(share * cases)), 0.8, unseen)
    assert coverage.verdict == verdict
    assert ("calibrated" in coverage.sentence("origins")) == (verdict == "calibrated")


def hits_of(rng, cases, deviation):
    members, truth = 5 + rng.normal(size=(16, cases)), 5 + rng.normal(0, deviation, cases)
    return lambda factor: covered(inflated(members, 5, factor), truth, 0.9)


@pytest.mark.parametrize("deviation", [0.7, 1, 2.5])
def test_the_inflation_is_the_errors_deviation_over_the_members(rng, deviation):
    assert fit_inflation(hits_of(rng, 20_000, deviation), 0.9) == pytest.approx(deviation, rel=0.04)


def test_few_cases_move_the_inflation_little_and_none_not_at_all(rng):
    assert 1.3 < fit_inflation(hits_of(rng, 3, 30), 0.9, prior=1.3, doubt=0.1) < 1.4
    assert fit_inflation(lambda factor: np.full((3, 2), np.nan), 0.9, prior=1.3) == 1.3


def test_crops_of_one_field_are_one_case(rng):
    hits = (rng.random((30, 1)) < 0.8) * np.ones((30, 5))
    whole, cut = Coverage.of(hits, 0.8), Coverage.of(hits.ravel(), 0.8, owners=np.arange(150) // 5)
    assert cut == whole and cut.margin > 2 * Coverage.of(hits.ravel(), 0.8).margin


def test_the_worst_of_many_right_coverages_is_seldom_a_fault_and_a_wrong_one_is_found(rng):
    def verdict(shares):
        return Coverage.worst(
            [Coverage.of(1.0 * (rng.random(60) < s), 0.8) for s in shares]
        ).verdict

    assert np.mean([verdict([0.8] * 20).endswith("confident") for _ in range(200)]) < 0.07
    assert verdict([0.8] * 19 + [0.4]) == "overconfident"
