"""The report's table of scores, from a file that may have been edited."""

import pytest

from reverie.report.page import _scores

SCORE = {"step": 70, "updates": 20, "returns": [1.0, 2.0], "mean_return": 1.5}


@pytest.mark.parametrize(
    "damage", [{"mean_return": None}, {"mean_return": "n/a"}, {"step": "7"}, {"info": {"mean": 1}}]
)
def test_a_damaged_score_is_counted_and_the_others_are_shown(damage):
    html = _scores([SCORE | damage, SCORE])
    assert html.count("<td>1.5</td>") == 1 and "not shown (1)" in html
