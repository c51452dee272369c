"""Action masks, through the calls and commands that users have. The environment refuses an illegal move."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import SMALL, returns_of

import reverie
from reverie.cli.main import main
from reverie.export import example

PRIZES = (1.0, 2.0, 8.0, 4.0)


class Raffle(gymnasium.Env):
    """Each prize can be taken once, and there are three turns. The best three come to 14."""

    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(4), "turn": spaces.Box(0, 3, (1,))})
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.left = np.ones(4, np.int8)
        return self.seen(), {}

    def step(self, action):
        assert self.left[action], "an illegal move"
        self.left[action] = 0
        return self.seen(), PRIZES[action], bool(self.left.sum() == 1), False, {}

    def seen(self):
        return {"action_mask": self.left.copy(), "turn": np.float32([4 - self.left.sum()])}


def random_games(count, options=4, dtype=int):
    env, rng, games = Raffle(), np.random.default_rng(0), []
    for _ in range(count):
        actions, first = rng.permutation(options)[:3], env.reset()[0]
        later, rewards = zip(*(env.step(action)[:2] for action in actions), strict=True)
        seen = {name: np.stack([row[name] for row in (first, *later)]) for name in first}
        games.append(
            reverie.Episode(observations=seen, actions=actions.astype(dtype), rewards=rewards, terminated=True)
        )
    return games


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, no_reports):
    """Hardly trained, so only the mask keeps it legal. Its logs hold floats, and never the last option."""
    out = tmp_path_factory.mktemp("masks") / "run"
    sizes = {"hidden_size": 8, "memory_size": 4, "window": 3, "buckets": 1, "holdout": 0}
    planning = {"horizon": 3, "candidates": 16, "elites": 4, "policy_candidates": 2, "iterations": 1}
    return reverie.fit(random_games(6, options=3, dtype=float), out=out, updates=1, **sizes, **planning)


@pytest.mark.parametrize(
    "options",
    [
        {"planner": "policy"},
        {"reward_fn": lambda observations, actions: actions == 2, "horizon": 2, "candidates": 16, "elites": 4},
        pytest.param({"planner": "cem"}, marks=pytest.mark.slow),
        pytest.param({"planner": "mppi"}, marks=pytest.mark.slow),
        pytest.param({"goal": {"turn": [[3.0]]}, "horizon": 2}, marks=pytest.mark.slow),
    ],
    ids=["policy", "reward_fn", "cem", "mppi", "goal"],
)
def test_a_fits_policies_keep_to_the_logged_mask(fitted, options):
    assert len(returns_of(fitted.policy(deterministic=False, **options), Raffle(), 20)) == 20


@pytest.mark.parametrize("kind", ["onnx", pytest.param("stablehlo", marks=pytest.mark.slow)])
def test_an_export_keeps_to_the_mask(fitted, kind, tmp_path):
    main(["export", str(fitted.run), "--out", str(tmp_path), "--format", kind])
    policy = example.Policy(tmp_path / f"policy.{kind}")
    for option in range(4):
        policy.reset()
        assert policy.act({"action_mask": np.arange(4) == option, "turn": [0.0]}) == option


@pytest.mark.slow
def test_a_rival_is_scored_with_no_illegal_move_in_the_simulator(fitted):
    flags = ["--env", f"{__name__}:Raffle", "--episodes", "1", "--decisions", "2", "--candidates", "16"]
    main(["rival", str(fitted.run), str(fitted.run), *flags])


@pytest.mark.slow
@pytest.mark.learns
def test_plans_earn_nothing_from_a_prize_that_is_gone(tmp_path):
    agent = reverie.fit(random_games(60), out=tmp_path, updates=400, hidden_size=32, window=4, buckets=1, holdout=0)
    for planner in ("policy", "cem"):
        assert returns_of(agent.policy(planner=planner), Raffle(), 1) == [14]
    plans = []

    def reward(observations, actions):
        plans.append(actions)
        return actions == 2

    agent.policy(reward_fn=reward, horizon=3).act(Raffle().reset()[0])
    steps = np.sort(plans[-1].reshape(3, -1), axis=0)
    assert np.mean(np.all(steps[1:] != steps[:-1], axis=0)) > 0.9


def test_a_mask_that_does_not_fit_the_choices_is_refused_in_logs(tmp_path):
    game = reverie.Episode(observations={"action_mask": np.ones((4, 2))}, actions=np.arange(3))
    with pytest.raises(reverie.ReverieError, match="each of the 3 options"):
        reverie.fit([game], out=tmp_path / "run", updates=1)


class Drawn(Raffle):
    metadata = {"render_modes": ["rgb_array"]}
    render_mode = "rgb_array"

    def render(self):
        return np.tile(255 * self.left.astype(np.uint8).repeat(4)[:, None], (16, 1, 3))


@pytest.mark.parametrize(
    ("options", "message"), [({"action_repeat": 2}, "may be illegal"), ({"observe": "pixels"}, "would not see")]
)
def test_a_run_that_could_not_keep_to_the_mask_is_refused(options, message, tmp_path):
    with pytest.raises(reverie.ReverieError, match=message):
        reverie.train(Drawn(), steps=10, out=tmp_path / "run", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        SMALL | {"preset": "ensemble", "members": 2, "calibrate": False},
        SMALL | {"preset": "explore", "explore_steps": 12},
        {"preset": "planet", "updates_per_episode": 1, "batch_size": 4, "window": 4, "candidates": 16, "elites": 4},
        {"preset": "meld", "tasks": [0, 1], "warmup_episodes": 2, "pretrain_updates": 2, "hidden_size": 8, "envs": 1},
    ],
    ids=lambda options: options["preset"],
)
def test_training_keeps_to_the_mask(options, tmp_path):
    assert reverie.train(Raffle, steps=45, out=tmp_path, **options).steps >= 45


@pytest.mark.slow
def test_pictures_beside_a_mask_keep_to_it(tmp_path):
    env = gymnasium.wrappers.AddRenderObservation(Drawn(), render_only=False)
    agent = reverie.train(env, steps=24, out=tmp_path, image_size=8, latent_size=4, **SMALL)
    assert len(returns_of(agent.policy(deterministic=False), env, 10)) == 10


@pytest.mark.slow
def test_a_run_that_was_stored_without_its_mask_loads_and_resumes_with_it(tmp_path):
    file = reverie.train(Raffle, steps=15, out=tmp_path, envs=1, test_every=0, **SMALL).run / "settings.json"
    stored = json.loads(file.read_text())
    stored["interface"]["masks_moves"] = False
    file.write_text(json.dumps(stored))
    assert len(returns_of(reverie.load(tmp_path).policy(deterministic=False), Raffle(), 10)) == 10
    assert reverie.train(Raffle, steps=30, out=tmp_path).steps == 30
