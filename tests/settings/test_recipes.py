"""A recipe follows from the problem alone, and a setting changes nothing but itself."""

import json

import pytest
from helpers import train_small

import reverie
from reverie import ReverieError
from reverie.actor_critic.rules import rules_for
from reverie.core import Controls, Input, Spec
from reverie.presets import PRESETS
from reverie.settings.declaring import Problem
from reverie.settings.options import OPTIONS, USUAL_NAMES, check_consistent, with_values
from reverie.setup.resolve import apply_recipe


def stored(run):
    return json.loads((run / "settings.json").read_text())


@pytest.mark.parametrize(
    ("problem", "recipe"),
    [
        (Problem(vector_size=256), "direct"),
        (Problem(vector_size=257), "latent"),
        (Problem(continuous_actions=2), "direct"),
        (Problem(continuous_actions=2, has_discrete_actions=True), "direct"),
        (Problem(continuous_actions=6, has_pictures=True), "latent"),
        (Problem(continuous_actions=0, has_discrete_actions=True, has_text=True), "latent"),
        (Problem(continuous_actions=6, from_logs=True), "direct-logs"),
        (Problem(from_logs=True, is_noisy=True), "direct-noisy-logs"),
        (Problem(from_logs=True, is_noisy=True, has_pictures=True), "latent-logs"),
    ],
)
def test_the_problem_chooses(problem, recipe):
    assert PRESETS["fast"].choose(problem, {}) == recipe


@pytest.mark.parametrize(
    ("name", "problem", "steps"),
    [
        ("fast", Problem(has_pictures=True, has_discrete_actions=True), 5),
        ("fast", Problem(has_pictures=True), 1),
        ("fast", Problem(has_text=True, has_discrete_actions=True), 1),
        ("explore", Problem(has_pictures=True, has_discrete_actions=True), 1),
    ],
)
def test_returns_are_longer_only_for_discrete_actions_whose_critics_see_no_rollouts(name, problem, steps):
    preset = PRESETS[name]
    assert apply_recipe(preset, None, preset.settings, problem, {}, {})[1].actor_critic.return_steps == steps


@pytest.mark.parametrize(
    ("name", "recipe", "kind", "controls", "is_trusted"),
    [
        ("fast", "direct", "vector", Controls(6), True),
        ("fast", "latent", "vector", Controls(1), False),
        ("fast", "latent", "vector", Controls(0, (3,)), True),
        ("fast", "latent", "image", Controls(0, (3,)), False),
        ("explore", "latent", "image", Controls(1), True),
        ("explore", "latent", "image", Controls(6), False),
    ],
)
def test_where_rollouts_are_trusted(name, recipe, kind, controls, is_trusted):
    spec, preset = Spec((Input("seen", kind, (8, 8, 3) if kind == "image" else (3,)),), controls), PRESETS[name]
    assert rules_for(spec, with_values(preset.settings, preset.recipes[recipe])).trusts_rollouts == is_trusted


def test_rollouts_are_refused_where_nothing_would_learn_from_them():
    latent = with_values(PRESETS["fast"].settings, PRESETS["fast"].recipes["latent"])
    with pytest.raises(ReverieError, match="imagines nothing for a continuous action with a latent cell"):
        check_consistent(latent, ["imagined_steps"], Problem())
    check_consistent(latent, ["imagined_steps"], Problem(has_discrete_actions=True))
    for changes in (PRESETS["explore"].changes, {"cell": "direct"}):
        check_consistent(with_values(latent, changes), ["imagined_steps"], Problem())


def test_a_policy_that_was_learned_in_imagination_goes_on_at_a_rate_that_suits_it():
    inherited = {"cell": "direct", "policy_from": "imagination"}
    assert PRESETS["fast"].choose(Problem(), inherited) == "direct-imagination"
    assert PRESETS["fast"].choose(Problem(continuous_actions=6), inherited | {"cell": "rssm"}) == "latent"
    assert PRESETS["explore"].choose(Problem(), inherited | {"policy_from": "replay"}) == "direct"


def test_every_recipe_is_consistent():
    for preset in PRESETS.values():
        for changes in preset.recipes.values():
            check_consistent(with_values(preset.settings, changes))


def test_a_setting_changes_only_itself(tmp_path, capsys):
    def settings(name, **changes):
        return stored(
            reverie.train("toys:Additive-v0", out=tmp_path / name, steps=1, test_every=0, hidden_size=8, **changes).run
        )

    plain = settings("plain")
    assert "recipe: direct (cell direct, policy_from replay" in capsys.readouterr().err
    changes = {"cell": "rssm", "latent_size": 5, "policy_from": "imagination", "return_lambda": 0.5}
    changed = settings("changed", **changes)
    assert changed["recipe"] == plain["recipe"] == "direct"
    assert {name: value for name, value in changed["settings"].items() if value != plain["settings"][name]} == changes
    assert settings("named", recipe="latent")["settings"]["cell"] == "rssm"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"latent_size": 8}, 'add cell="rssm"'),
        ({"return_lambda": 0.5}, 'add policy_from="imagination"'),
        ({"recipe": "direct-imagination", "lessons": 2}, 'add policy_from="replay"'),
        ({"recipe": "quick"}, "'direct', 'latent'"),
        ({"gamma": 0.9}, "Use discount"),
        ({"lr": 0.1}, "Use learning_rate"),
        ({"train_ratio": 2}, "Use updates_per_decision"),
    ],
)
def test_a_stray_setting_is_refused_with_the_one_to_use(changes, words, tmp_path):
    with pytest.raises(ReverieError, match=words):
        train_small(tmp_path, steps=1, **changes)


def test_a_resume_keeps_its_recipe(run_copy):
    with pytest.raises(ReverieError, match="recipe was 'direct' and is now 'latent'"):
        train_small(run_copy, steps=140, recipe="latent")
    assert train_small(run_copy, steps=140, recipe="direct").steps == 140


def test_no_usual_name_hides_a_setting():
    assert not USUAL_NAMES.keys() & OPTIONS.keys()
