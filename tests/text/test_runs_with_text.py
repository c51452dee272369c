import json

import numpy as np
import pytest
from helpers import latest_checkpoint, train_small
from toys import Lift, Orders

import reverie
from reverie.cli.main import main
from reverie.errors import ReverieError
from reverie.export import example
from reverie.training.offline.fit_request import FitRequest


def lift_logs(count, seed):
    env, rng = Lift(), np.random.default_rng(seed)
    for number in range(count):
        actions = rng.integers(3, size=20)
        texts = [env.reset(seed=seed + number)[0], *(env.step(action)[0] for action in actions)]
        yield reverie.Episode(observations={"said": texts}, actions=actions)


def orders_obeyed(policy):
    env, rewards = Orders(), []
    for seed in range(8):
        policy.reset()
        rewards.append(env.step(policy.act(env.reset(seed=seed)[0]))[1])
    return np.mean(rewards)


def table_in(run):
    arrays = latest_checkpoint(run).arrays
    return next(each for name, each in arrays.items() if "/weights/" in name and name.endswith("/word_vectors"))


@pytest.mark.learns
def test_a_model_of_text_alone_forecasts_it(tmp_path, capsys):
    sizes = {"hidden_size": 32, "memory_size": 32, "latent_size": 8, "window": 8, "vocabulary_size": 32}
    agent = reverie.fit(list(lift_logs(30, 0)), out=tmp_path / "run", updates=250, **sizes)
    forecast = agent.predict(["It is half way <up>"], np.zeros(0), [0, 2, 2], samples=2)
    wanted = ["the lift is down below .", "it is half way < up >", "the lift is at the top ."]
    assert forecast.observations["said"].tolist() == wanted and forecast.samples["said"].shape == (2, 3)

    lines = [
        f"{n},{a},{t}"
        for n, e in enumerate(lift_logs(3, 99))
        for a, t in zip(e.actions, e.observations["said"][:-1], strict=True)
    ]
    (log := tmp_path / "fresh.csv").write_text("\n".join(["episode,move,said", *lines]))
    flags = ["--actions", "move", "--discrete", "--observations", "said", "--context", "2", "--horizon", "5"]
    main(["predict", str(agent.run), str(log), *flags, "--json"])
    scores = json.loads(capsys.readouterr().out)["data_sets"]["fresh"]["texts"]["said"]
    assert scores["bleu_by_horizon"][4] > 0.9 > 0.7 > scores["last_value_bleu_by_horizon"][4]
    assert "the lift is at the top ." in (agent.run / "forecasts" / "fresh.txt").read_text()


@pytest.mark.learns
@pytest.mark.parametrize(
    "preset", ["ppo", pytest.param("rainbow", marks=pytest.mark.slow), pytest.param("fast", marks=pytest.mark.slow)]
)
def test_an_agent_obeys_the_order_of_words_and_so_does_its_export(preset, tmp_path, capsys):
    steps = 2000 if preset == "fast" else 8000
    agent = reverie.train(
        "toys:Orders-v0", preset=preset, out=tmp_path / "run", steps=steps, test_every=0, text_length=6
    )
    assert orders_obeyed(reverie.load(agent.run).policy()) == 1
    main(["eval", str(agent.run), "--env", "toys:Orders-v0", "--episodes", "8", "--json"])
    assert json.loads(capsys.readouterr().out)["mean_return"] == 4
    main(
        [
            "export",
            str(agent.run),
            "--out",
            str(tmp_path / "p.onnx"),
            *(["--planner", "policy"] if preset == "fast" else []),
        ]
    )
    assert orders_obeyed(example.Policy(tmp_path / "p.onnx")) == 1


def test_words_keep_their_numbers_counts_and_frozen_vectors_across_a_resume(tmp_path, capsys):
    (file := tmp_path / "glove.txt").write_text("left 1 2 3\nright 4 5 6\nother 7 8 9\n")
    options = {"word_vectors": file, "freeze_words": True, "action_repeat": 1, "test_every": 0, "text_length": 4}
    run = train_small(tmp_path / "run", Orders, steps=24, **options).run
    order, first = list(latest_checkpoint(run).words), table_in(run)
    train_small(run, Orders, steps=48, **options)
    assert list(latest_checkpoint(run).words) == order and latest_checkpoint(run).updates > 24
    np.testing.assert_array_equal(table_in(run), first)
    assert first[[1 + order.index("left"), 1 + order.index("right")]].tolist() == [[1, 2, 3], [4, 5, 6]]
    file.write_text("left 1 2\n")
    with pytest.raises(ReverieError, match="word_size is 3"):
        train_small(run, Orders, steps=96, **options)
    capsys.readouterr()
    main(["info", str(run), "--json"])
    assert json.loads(capsys.readouterr().out)["words"] == {"left": 60, ",": 60, "not": 60, "right": 60, "<unknown>": 0}


@pytest.mark.parametrize(
    ("env", "options", "words"),
    [
        (Lift, {"cell": "direct"}, "cannot read text"),
        (Lift, {"text_length": 0}, "Nothing of the observation space is read"),
        (Orders, {"text_length": 0, "word_size": 8}, "no text is observed"),
        (Orders, {"word_vectors": "nowhere.txt"}, "nowhere.txt"),
    ],
)
def test_mistakes_are_refused_before_a_run_is_made(env, options, words, tmp_path):
    with pytest.raises(ReverieError, match=words):
        reverie.train(env, out=tmp_path / "run", steps=10, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text_length", [0, 4])
def test_text_changes_neither_a_fits_timing_nor_its_resuming(text_length):
    actions = np.random.default_rng(0).uniform(-1, 1, 301)
    seen = {"height": np.cumsum(actions), "said": np.where(actions > 0, "going up", "going down")}
    episodes = [reverie.Episode(observations=seen, actions=actions[:-1, None])]
    request = FitRequest(episodes, "fast", None, 0, None, None, {"text_length": text_length})
    config = request.describe(None)
    assert config.env_spec["actions_lead"]
    assert request.describe(config) == config
