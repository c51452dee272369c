import equinox as eqx
import numpy as np
import pytest

from reverie.nn.naming import stored
from reverie.runtime.averaging import Average, to_learn_from


class State(eqx.Module):
    weight: np.ndarray = stored("model/weights/w")
    count: np.ndarray = stored("model_optimiser/count")


def after(average, updates):
    for update in updates:
        state = State(np.array(float(update)), np.array(update))
        average.update(state, update)
    return average.to_store(state)


@pytest.mark.parametrize("share", [0.1, 0.3, 1])
def test_weights_that_move_steadily_are_trailed_by_the_closed_form(share):
    """The average solves a' = (n - a) / (share * n), so it is n / (1 + share)."""
    arrays = after(Average(share, {}, 0), range(1, 2001))
    assert arrays["model/weights/w"] == pytest.approx(2000 / (1 + share), rel=0.005)
    assert all(isinstance(each, np.ndarray) for each in arrays.values()), "safetensors takes no scalars"
    assert arrays["model_optimiser/count"] == to_learn_from(arrays)["model/weights/w"] == 2000


def test_a_resumed_average_goes_on_as_an_unbroken_one():
    halfway = after(Average(0.3, {}, 0), range(1, 53))
    assert after(Average(0.3, halfway, 52), range(53, 101)) == after(Average(0.3, {}, 0), range(1, 101))


def test_with_no_share_the_weights_are_stored_as_they_are():
    halfway = after(Average(0.3, {}, 0), range(1, 51))
    assert after(Average(0, halfway, 50), range(51, 101)) == {"model/weights/w": 100, "model_optimiser/count": 100}


def test_a_frozen_part_goes_on_from_its_average():
    stored = {
        f"model{place}{part}/w": value
        for place, value in (("/weights/", 1), ("_optimiser/iterate/", 2))
        for part in ("reward", "dynamics")
    }
    found = to_learn_from(stored, ["reward"])
    assert (found["model/weights/reward/w"], found["model/weights/dynamics/w"]) == (1, 2)
