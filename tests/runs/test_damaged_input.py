"""Whatever is wrong with a file or a flag, the answer is one true line."""

import errno
import io
import json
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import reverie
from reverie import ReverieError
from reverie.cli import fewshot, train
from reverie.cli.parsing import parse_count
from reverie.fewshot import storage
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.runs.metrics import MetricsLog, read_metrics

DEEP = '{"a":' * 2000 + "1" + "}" * 2000


def released_settings(kind):
    with zipfile.ZipFile(Path(__file__).parents[1] / "released/format-1.zip") as archive:
        return json.loads(archive.read(f"{kind}/settings.json"))


def places(value):
    """Each container, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            if key != "settings":
                yield from places(value[key])


def check_each_wrong_type_is_refused(document, path, read):
    for container, key in places(document):
        right = container[key]
        for wrong in ("a", [["a"]], {"a": {}}, 1.5):
            if type(wrong) is type(right) or (right is None and not isinstance(wrong, list)):
                continue
            if wrong == 1.5 and key == "dt":
                continue
            container[key] = wrong
            path.write_text(json.dumps(document))
            with pytest.raises(ReverieError, match=f"{path.name} is damaged"):
                read()
        container[key] = right
    path.write_text(json.dumps(document))
    assert read()


@pytest.mark.parametrize("kind", ["pictures", "fit"])
def test_every_field_of_a_run_has_its_type(kind, tmp_path):
    path = tmp_path / "settings.json"
    check_each_wrong_type_is_refused(released_settings(kind), path, lambda: RunConfig.read(path))


def test_every_field_of_a_few_shot_learner_has_its_type(tmp_path):
    document = {"format_version": 1, "learner": "maml", "seed": 0, "channels": 1, "settings": {}, "classes": ["a", "b"]}
    path = tmp_path / "fewshot.json"
    check_each_wrong_type_is_refused(document, path, lambda: storage.RunConfig.read(RunFolder(tmp_path)))


@pytest.mark.parametrize(
    ("right", "wrong", "named"),
    [
        ('"seed": 0', '"seed": "a"', "seed is 'a', and should be a whole number"),
        ('"low": [-1.0]', '"low": [-1.0, 0]', r"actions\.parts\[0\] should"),
        ('"picture": [0, 255.0]', '"picture": [2, 255.0]', r"observations\[1\]\.picture should"),
        ('"categories": [[3, 2]]', '"categories": [[3]]', "categories should"),
        ('"disturbances": []', '"disturbances": ["wind"]', "disturbances should name observations"),
        ('"env_kwargs": {}', f'"env_kwargs": {DEEP}', "nested more than"),
        ('"batch_size": 4', '"batch_size": 1' + "0" * 400, "too large"),
        ('"format_version": 1', '"format_version": 3', "reads up to 2"),
    ],
    ids=range(8),
)
def test_the_field_is_named(right, wrong, named, tmp_path):
    (path := tmp_path / "settings.json").write_text(json.dumps(released_settings("pictures")).replace(right, wrong))
    with pytest.raises(ReverieError, match=named):
        RunConfig.read(path)


def test_deep_json_beside_logs_is_passed_over(tmp_path):
    np.savez(
        tmp_path / "log.npz", observations=np.arange(8.0).reshape(4, 2), actions=np.ones((4, 1)), rewards=np.ones(4)
    )
    for name in ("settings.json", "metadata.json"):
        (tmp_path / name).write_text(DEEP)
    assert len(reverie.read_episodes(tmp_path)) == 1


def test_a_deep_line_of_metrics_is_damage(tmp_path):
    (path := tmp_path / "metrics.jsonl").write_text(f'{DEEP}\n{{"step": 1}}\n{DEEP}')
    MetricsLog(path).close()
    with pytest.warns(UserWarning, match="Line 1 of"):
        assert read_metrics(path) == [{"step": 1}]


@pytest.mark.parametrize(
    ("command", "words"),
    [(train, "X --env-kwargs"), (train, "X --optimiser-kwargs"), (fewshot, "train X --inner-optimiser-kwargs")],
)
def test_deep_json_in_a_flag(command, words):
    with pytest.raises(ReverieError, match="nested more than") as raised:
        command.run([*words.split(), DEEP])
    assert len(str(raised.value)) < 250


def test_an_npz_of_many_empty_rows(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 0)})
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive:
        for key in ("observations", "actions"):
            archive.writestr(f"{key}.npy", header.getvalue())
    with pytest.raises(ReverieError, match="holds no numbers"):
        reverie.read_episodes(tmp_path / "log.npz")


@pytest.mark.parametrize(("width", "cause"), [(0, "holds no numbers"), (2, "the limit is")])
def test_an_hdf5_file_of_many_rows_that_were_never_written(width, cause, tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for key in ("observations", "actions"):
            file.create_dataset(key, (10**12, width), "f4")
    with pytest.raises(ReverieError, match=cause):
        reverie.read_episodes(tmp_path / "log.h5")


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks(number, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(ReverieError, match="has no locks"), RunFolder(tmp_path).locked():
        pass
    assert not RunFolder(tmp_path).is_training


def test_counts_as_people_type_them():
    words = ["1e3", "1_000", "1,000", "1000.0", "2.5e4", "1,250,000", "-2", "12345678901234567891"]
    assert list(map(parse_count, words)) == [1000] * 4 + [25_000, 1_250_000, -2, 12345678901234567891]
    for word in ("1.5", "1,5", "1.000", "0,500", "1e-3", "1e999999999", "inf", "nan", ""):
        with pytest.raises(ValueError, match="whole number"):
            parse_count(word)


def test_every_flag_takes_such_counts(monkeypatch):
    calls = []
    monkeypatch.setattr(reverie, "train", lambda **arguments: calls.append(arguments))
    train.run(["X", "--steps", "1e3", "--seed", "1,000", "--test-every", "2.5e4"])
    assert [repr(calls[0][name]) for name in ("steps", "seed", "test_every")] == ["1000", "1000", "25000"]
    with pytest.raises(ReverieError, match=r"--steps.*'1\.5' is not plainly a whole number"):
        train.run(["X", "--steps", "1.5"])
