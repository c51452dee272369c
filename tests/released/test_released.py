"""Runs as a release stored them. Their zips never change; a new format adds its own with `store`."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL, latest_checkpoint, train_small

import reverie
from reverie.runs.metrics import read_metrics

ZIPS = sorted(Path(__file__).parent.glob("*.zip"))
_TINY = {"hidden_size": 8, "envs": 2, "test_every": 0}
_TASKS = [{"side": 1}, {"side": -1}]
MAKERS = {
    "readings": lambda out: train_small(out, steps=70),
    "pictures": lambda out: reverie.train(
        "toys:Mixed-v0", out=out, steps=36, image_size=8, latent_size=4, **SMALL | _TINY | {"updates_per_decision": 0.2}
    ),
    "fit": lambda out: reverie.fit(out.parent / "readings", out=out, updates=5, hidden_size=8, window=3, buckets=1),
    "meld": lambda out: reverie.train(
        "toys:Sides-v0", preset="meld", tasks=_TASKS, out=out, steps=60, memory_size=8, pretrain_updates=2, **_TINY
    ),
    "ppo": lambda out: reverie.train("CartPole-v1", preset="ppo", out=out, steps=100, unroll=8, **_TINY),
    "rainbow": lambda out: reverie.train(
        "CartPole-v1", preset="rainbow", out=out, steps=200, warmup_rows=20, atoms=5, **_TINY
    ),
}


def facts_of(run):
    agent, episodes = reverie.load(run), reverie.read_episodes(run.parent / "readings" if run.name == "fit" else run)
    first, policy = episodes[0], agent.policy(planner="policy")
    rows = [{name: each[row] for name, each in first.observations.items()} for row in range(len(first))]
    actions = [policy.act(row.get("state", row), 0.5) for row in rows]
    return {
        "steps": [agent.steps, *(each.steps for each in episodes)],
        "returns": [each.total_reward for each in episodes],
        "actions": np.ravel(actions).tolist(),
        "rows of metrics": [len(read_metrics(run / "metrics.jsonl"))],
    }


def store(name):
    with tempfile.TemporaryDirectory() as folder:
        facts = {kind: facts_of(make(Path(folder, kind)).run) for kind, make in MAKERS.items()}
        for pattern in ("*/events.*", "*/report.html", "*/clip.gif", "*/.*"):
            for file in Path(folder).glob(pattern):
                file.unlink()
        Path(folder, "facts.json").write_text(json.dumps(facts))
        shutil.make_archive(Path(__file__).parent / name, "zip", folder)


@pytest.fixture(params=ZIPS, ids=lambda each: each.stem)
def released(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    return tmp_path


def test_there_is_a_release_to_check():
    assert ZIPS


def test_every_run_opens_whole_and_acts_as_it_did(released):
    for kind, wanted in json.loads((released / "facts.json").read_text()).items():
        for name, found in facts_of(released / kind).items():
            np.testing.assert_allclose(found, wanted[name], rtol=1e-3, atol=1e-3, err_msg=f"{kind}: {name}")


def test_a_run_resumes(released):
    before = latest_checkpoint(released / "readings")
    train_small(released / "readings", steps=105)
    after = latest_checkpoint(released / "readings")
    assert (after.steps, after.updates > before.updates) == (105, True)
    assert reverie.load(released / "readings").steps == 105


@pytest.mark.parametrize(("parts", "is_taken"), [([], True), (["dynamics", "policy"], True), (["dynamics"], False)])
def test_a_policy_that_is_taken_keeps_its_form(parts, is_taken, released):
    train_small(released / "next", steps=1, init_from=released / "readings", init_parts=parts)
    theirs, ours = (reverie.load(released / name)._snapshot.state.actor_critic for name in ("readings", "next"))
    assert np.array_equal(ours.actor.output.weight, theirs.actor.output.weight) == is_taken
    assert ours.rules.learns_noise != is_taken
