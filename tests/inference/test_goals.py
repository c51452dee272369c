"""Planning toward examples, with a model of Dot that never had a reward."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from toys import Dot

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.inference.goals import examples_of
from reverie.inference.snapshot import Snapshot
from reverie.runs.folder import RunFolder

pytestmark = [pytest.mark.learns, pytest.mark.neural]


def frames_at(*positions):
    env, frames = Dot("rgb_array"), []
    for env.position in positions:
        frames.append(env.render())
    return np.array(frames)


@pytest.fixture(scope="module")
def agent(tmp_path_factory, no_reports):
    env, rng, episodes = Dot("rgb_array"), np.random.default_rng(0), []
    for seed in range(40):
        env.reset(seed=seed)
        actions, frames = rng.uniform(-1, 1, (12, 1)), [env.render()]
        for action in actions:
            env.step(action)
            frames.append(env.render())
        episodes.append(reverie.Episode(observations={"image": np.array(frames)}, actions=actions))
    sizes = {"image_size": 16, "memory_size": 32, "hidden_size": 48, "latent_size": 8, "window": 6, "buckets": 1}
    out = tmp_path_factory.mktemp("goals") / "run"
    return reverie.fit(episodes, updates=400, out=out, action_bounds=(-1, 1), calibrate=False, **sizes)


@pytest.mark.parametrize("place", [-0.5, 0.6])
def test_the_dot_goes_where_the_pictures_show_it(agent, place):
    policy, env = agent.policy(goal=frames_at(place - 0.05, place, place + 0.05), horizon=6), Dot("rgb_array")
    for seed in range(4):
        env.reset(seed=seed)
        policy.reset()
        for _ in range(12):
            env.step(policy.act(env.render()))
        assert env.position == pytest.approx(place, abs=0.2)


def test_eval_takes_a_folder_of_pictures(agent, tmp_path, capfd):
    run, folder = shutil.copytree(agent.run, tmp_path / "run"), tmp_path / "middle"
    folder.mkdir()
    for number, frame in enumerate(frames_at(0, 0.05)):
        Image.fromarray(frame).save(folder / f"{number}.png")
    main(["eval", str(run), "--env", "toys:Dot-v0", "--goal", str(folder), "--episodes", "2", "--json"])
    assert json.loads(capfd.readouterr().out)["mean_return"] > -3


def test_files_images_and_arrays_give_the_same_examples(agent, tmp_path):
    env_spec, (frame,) = Snapshot.load(RunFolder.existing(agent.run)).env_spec, frames_at(0.3)
    Image.fromarray(frame).convert("RGBA").save(tmp_path / "a.png")
    wanted = examples_of(env_spec, [frame])["image"]
    for goal in (frame, {"image": [frame]}, [Image.fromarray(frame)], [tmp_path / "a.png"], tmp_path):
        assert np.abs(examples_of(env_spec, goal)["image"] - wanted.astype(float)).mean() < 2
    assert np.abs(examples_of(env_spec, frames_at(0.8))["image"] - wanted.astype(float)).mean() > 4


def test_readings_are_examples_too(finished_run, tmp_path):
    env_spec = Snapshot.load(RunFolder.existing(finished_run)).env_spec
    (tmp_path / "goal.json").write_text("[[1, 2, 3]]")
    for goal in ([[1, 2, 3]], np.array([1, 2, 3]), {"state": np.array([[1, 2, 3]])}, tmp_path / "goal.json"):
        assert examples_of(env_spec, goal)["state"].tolist() == [[1, 2, 3]]
    with pytest.raises(ReverieError, match="sees no pictures"):
        examples_of(env_spec, tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal": []}, "Give 1 to 256"),
        ({"goal": 3}, "Give a list"),
        ({"goal": {"camera": frames_at(0)}}, r"shows \['image'\]"),
        ({"goal": np.zeros((2, 5))}, "has shape"),
        ({"goal": frames_at(0), "planner": "policy"}, "knows nothing of goal"),
        ({"goal": frames_at(0), "reward_fn": len}, "Give one of them"),
    ],
)
def test_mistakes_are_named(agent, arguments, message):
    with pytest.raises(ReverieError, match=message):
        agent.policy(**arguments)
