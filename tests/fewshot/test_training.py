"""Training, storing and using a learner, in Python and as a command."""

import json
import os
import shutil
import signal
import sys

import numpy as np
import pytest
from helpers import run_process
from PIL import Image
from safetensors.numpy import load_file

from reverie import ReverieError, fewshot, load
from reverie.cli.main import main
from reverie.fewshot import training
from reverie.fewshot.settings import LEARNER_NAMES

pytestmark = pytest.mark.learns

TINY = {"size": 8, "width": 16, "ways": 3, "shots": 2, "examples": 6, "queries": 9, "turn_classes": False}
TINY |= {"learning_rate": 0.01, "distortion": 0}
OWN = {"maml": {"inner_steps": 2, "inner_rate": 0.1}, "proto-maml": {"inner_steps": 2}}


def noisy_classes(seed, count, pictures=12):
    """The red channel tells the class, and the others are far louder noise. Only learning can know that."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(0, 256, (count, pictures, 4, 4, 3))
    classes[..., 0] = rng.integers(80, 176, (count, 1, 4, 4))
    return {f"{seed}-{index}": np.uint8(each).repeat(2, 1).repeat(2, 2) for index, each in enumerate(classes)}


def written(folder, classes):
    for name, pictures in classes.items():
        (folder / name).mkdir(parents=True)
        for index, picture in enumerate(pictures):
            Image.fromarray(picture).save(folder / name / f"{index:02d}.png")
    return folder


KNOWN, NEW = noisy_classes(0, 30), noisy_classes(1, 12)


def train(out, classes=KNOWN, learner="prototypes", **options):
    return fewshot.train(classes, learner=learner, out=out, **TINY | OWN.get(learner, {}) | options)


def stored(folder):
    return load_file(max((folder / "checkpoints").iterdir()))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("model"), updates=200)


@pytest.mark.parametrize("learner", LEARNER_NAMES)
def test_each_learner_learns_what_tells_new_classes_apart(tmp_path, learner):
    before, after = (train(tmp_path, learner=learner, updates=each).score(NEW, 3, 1, 40) for each in (1, 300))
    assert before.interval[1] < 0.6 < 0.85 < after.accuracy


def test_the_time_limit_holds(tmp_path, model):
    assert train(tmp_path / "short", minutes=1e-4).updates == 1


def test_ctrl_c_saves_and_resuming_gives_the_same_weights(tmp_path, model, monkeypatch):
    def interrupted(learned, classes, seed, number):
        if number == 70:
            os.kill(os.getpid(), signal.SIGINT)
        return update(learned, classes, seed, number)

    update = training.update
    monkeypatch.setattr(training, "update", interrupted)
    assert train(tmp_path).updates == 71
    assert fewshot.train(KNOWN, out=tmp_path, updates=200).updates == 200
    np.testing.assert_equal(stored(tmp_path), stored(model.run))
    assert train(tmp_path, updates=100).updates == 200


def test_stored_names_stay(model):
    block = ["norm/offset", "norm/scale", "weight"]
    weights = [f"backbone/blocks/{index}/{name}" for index in range(2) for name in block]
    parts = ("weights", "iterate", "optimiser/first_moment", "optimiser/second_moment")
    expected = {f"{part}/{name}" for part in parts for name in weights} | {"optimiser/count", "fingerprints"}
    assert set(stored(model.run)) == expected


def test_an_update_that_is_not_finite_spoils_nothing(tmp_path, model, monkeypatch):
    shutil.copytree(model.run, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(training, "update", lambda learned, *_: (learned, np.full(2, np.nan)))
    with pytest.raises(ReverieError, match="Update 201 gave NaN"):
        train(tmp_path, updates=300)
    assert fewshot.load(tmp_path).updates == 200


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"learner": "maml"}, "is prototypes with seed 0, not maml"),
        ({"width": 8}, "has width 16, not 8"),
        ({"classes": NEW}, "other classes"),
        ({"classes": KNOWN | {"0-0": NEW["1-0"]}}, "other pictures"),
        ({"learning_rate": 0.1}, "Raise updates"),
        ({"inner_steps": 3}, "no effect on the learner prototypes"),
        ({"widht": 3}, "Did you mean width"),
        ({"ways": 7}, "cannot cover"),
        ({"classes": noisy_classes(0, 2)}, "there are 2 classes"),
        ({"classes": [1, 2]}, "no classes"),
    ],
)
def test_mistakes_in_training_are_refused(model, options, words):
    with pytest.raises(ReverieError, match=words):
        train(model.run, updates=200, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"inner_optimiser": "adamm"}, "no rule 'adamm'"), ({"inner_steps": 0, "inner_rate": 1}, "inner_rate has no eff")],
)
def test_a_mistake_leaves_no_folder(tmp_path, options, words):
    with pytest.raises(ReverieError, match=words):
        train(tmp_path / "out", learner="proto-maml", updates=1, **options)
    assert not (tmp_path / "out").exists()


def test_a_learned_head_refuses_more_classes_than_it_has(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "update", lambda learned, *_: (learned, np.zeros(2)))
    with pytest.raises(ReverieError, match="learned for 3 classes"):
        train(tmp_path, learner="maml", zero_head=False, updates=1).score(NEW, ways=4)


def test_loading_refuses_what_it_cannot_use(tmp_path, model):
    with pytest.raises(ReverieError, match=r"has no fewshot\.json"):
        fewshot.load(tmp_path)
    with pytest.raises(ReverieError, match="no effect"):
        fewshot.load(model.run, test_inner_steps=3)
    (tmp_path / "fewshot.json").write_text('{"format_version": 2}')
    with pytest.raises(ReverieError, match="Upgrade"):
        fewshot.load(tmp_path)


def test_scoring_leaves_out_trained_classes_by_name_and_by_picture(model):
    classes = NEW | {"0-0": noisy_classes(2, 1)["2-0"], "renamed": KNOWN["0-1"], "lonely": NEW["1-0"][:1]}
    with pytest.warns(UserWarning, match="fewer than 2 pictures: lonely"):
        new, every = (model.score(classes, 3, 1, 10, include_trained=each) for each in (False, True))
    assert (new.classes, new.left_out, every.classes, every.left_out) == (12, ("0-0", "renamed"), 14, ())
    with pytest.raises(ReverieError, match="include_trained"):
        model.score(KNOWN)


def test_the_interval_covers_chance_where_classes_are_alike(model):
    rng = np.random.default_rng(0)
    score = model.score({str(name): rng.integers(0, 256, (200, 8, 8, 3), np.uint8) for name in range(3)}, 3, 1, 200)
    assert score.interval[0] < 1 / 3 < score.interval[1]
    # Of 3,000 independent guesses.
    assert np.ptp(score.interval) == pytest.approx(2 * 1.96 * np.sqrt(2 / 9 / 3000), rel=0.25)


def test_an_image_is_classified_alike_in_any_company(model):
    names = list(NEW)[:3]
    examples, images = {name: NEW[name][:1] for name in names}, np.concatenate([NEW[name] for name in names])
    together, alone = model.classify(examples, images), model.classify(examples, [images[-1]])
    assert np.mean(np.array(together.labels) == np.repeat(names, 12)) > 0.8
    np.testing.assert_allclose(together.probabilities[-1:], alone.probabilities, atol=1e-5)


def test_the_command_trains_scores_and_classifies(tmp_path, model, capsys):
    def ask(*arguments):
        main(["fewshot", *map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)

    known, new, out = written(tmp_path / "all/known", KNOWN), written(tmp_path / "all/new", NEW), tmp_path / "out"
    flags = [f"--no-{name}" if value is False else f"--{name}={value}" for name, value in TINY.items()]
    assert ask("train", known, "--updates", 200, "--out", out, *flags)["updates"] == 200
    np.testing.assert_equal(stored(out), stored(model.run))
    score = ask("score", out, known.parent, "--ways", 3, "--episodes", 20)
    assert (score["classes"], len(score["left_out"])) == (12, 30)
    examples = written(tmp_path / "examples", {name: NEW[name][:1] for name in list(NEW)[:3]})
    for images in ([new / "1-2"], [new / "1-2/00.png", new / "1-2/01.png"], [new / "1-2/00.png"]):
        first = ask("classify", out, examples, *images)["images"][0]
        assert (first["file"][-6:], first["label"]) == ("00.png", "1-2")
    with pytest.raises(SystemExit):
        ask("score", out, new, "--ways", 13)
    assert capsys.readouterr().err.splitlines()[-1].startswith("Error: Only 12 classes")


def test_the_package_and_its_help_need_no_numpy():
    script = """
import sys
sys.modules.update(numpy=None, jax=None)
import reverie
assert dir(reverie.fewshot) == ["load", "read_classes", "train"]
from reverie.cli.main import main
main(["fewshot", "train", "--help"])
"""
    done = run_process([sys.executable, "-c", script])
    assert "--inner-steps" in done.stdout, done.stderr


def test_info_describes_a_learner_and_load_says_how_to_open_it(tmp_path, capsys):
    train(tmp_path, updates=2)
    main(["info", str(tmp_path), "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert (facts["learner"], facts["classes"], facts["updates"], facts["settings"]["size"]) == ("prototypes", 30, 2, 8)
    with pytest.raises(ReverieError, match=r"Use reverie\.fewshot\.load"):
        load(tmp_path)
