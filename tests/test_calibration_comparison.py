"""A quick part of the calibration of comparisons, and the manual's table of all the rates."""

import re

import calibration
import pytest
import tiny
from claims import Rate, comparison


@pytest.fixture(scope="module")
def texts(demo):
    return [row["article"] for row in tiny.rows(demo, "train")]


def missed(rates):
    rates = list(rates)
    assert rates
    return list(filter(calibration.misses_target, rates))


def test_differences_at_two_seeds_and_on_copies(texts):
    designs = [design for design in comparison.DESIGNS if design.case == "2 seeds each" or design.copies > 1]
    assert missed(comparison.differences(15, texts, designs)) == []


def test_heads_that_share_only_a_habit_are_no_closer_than_chance(texts):
    assert missed(comparison.matched_heads(3, texts, ["window", "tokens"])) == []


def test_correlations_and_sweeps(texts):
    assert missed([*comparison.correlations(5, texts), *comparison.sweeps(100)]) == []


def test_a_row_shows_the_worst_case_and_marks_a_miss():
    rates = [Rate("a", "easy", "false", 1, 200), Rate("a", "hard", "false", 62, 200), Rate("a", "x", "covers", 91, 100)]
    assert list(calibration.table(rates))[1] == ("a", "**31%**", "", "91%")


def test_the_manuals_table_is_that_of_the_stored_rates():
    page = calibration.PAGE.read_text(encoding="utf-8")
    assert calibration.with_table(re.sub(r"(?<=-->\n)(\|.*\n)+", "", page)) == page
    assert sorted(file.stem for file in calibration.RESULTS.glob("*.csv")) == calibration.MODULES


def test_lucky_likings_and_failing_seeds():
    assert missed([*comparison.lucky_matches(4, [16]), *comparison.failing_seeds(30)]) == []


def test_recurring_roles_and_single_heads(texts):
    assert missed([*comparison.recurring_roles(2, texts), *comparison.single_heads(2, texts)]) == []
