import base64
import io
import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import SMALL, train_small
from PIL import Image

import reverie
from reverie.cli import report
from reverie.cli.main import main

CHARTS = {
    "Return against steps and against time",
    "Open-loop predictions of each dimension",
    "Predicted against true reward",
    "Losses against updates",
    "Seconds by activity",
}


class Page(HTMLParser):
    def __init__(self, run):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed((run / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            source = re.fullmatch(r"data:image/[a-z+]+;base64,(.*)", dict(attributes)["src"])
            self.images[dict(attributes)["alt"]] = base64.b64decode(source[1])

    def handle_data(self, data):
        self.text += data


def test_the_command_writes_a_self_contained_page(run_copy):
    (run_copy / "report.html").unlink()
    score = {"step": 140, "updates": 9, "returns": [1, 4], "mean_return": 2.5, "confidence_interval": [-16.6, 21.6]}
    (run_copy / "eval").mkdir()
    (run_copy / "eval" / "scores.jsonl").write_text(json.dumps(score | {"env": "<script>"}) + "\n")
    main(["report", str(run_copy)])
    page = Page(run_copy)
    assert page.images.keys() == CHARTS
    assert not page.tags & {"script", "link", "iframe"}
    assert "140 steps in 20 episodes" in page.text and "There is no clip" in page.text
    assert "Is the return rising?" in page.text and "2.5 (-16.6 to 21.6)" in page.text


def test_mixed_inputs_are_all_shown_and_their_names_stay_text(tmp_path, capsys):
    reverie.train("toys:Mixed-v0", steps=48, out=tmp_path, image_size=16, **SMALL)
    page = Page(tmp_path)
    assert "b" not in page.tags and "<b>cam</b>" in page.text
    chart = ElementTree.fromstring(page.images["Open-loop predictions of each dimension"])
    assert "$\\side/encoder$[1]" in "".join(chart.itertext())
    assert Image.open(io.BytesIO(page.images["Truth beside the open-loop prediction"])).n_frames > 5
    truth = reverie.read_episodes(tmp_path / "test_episodes")[-1].observations["<b>cam</b>"][4]
    assert Image.open(io.BytesIO(page.images["truth at decision 4"])).tobytes() == truth.tobytes()
    main(["info", str(tmp_path)])
    assert "model/$\\side/encoder$/decoder" in capsys.readouterr().out


def test_a_run_that_ends_in_its_warm_up_says_so(tmp_path, capsys):
    train_small(tmp_path, steps=1)
    assert "has not been updated yet" in Page(tmp_path).text
    assert "has not learned yet" in capsys.readouterr().err


def test_a_fit_with_a_disturbance_is_reported_probed_and_forecast(tmp_path, capsys):
    rng = np.random.default_rng(0)
    push, wind, noise = rng.normal(size=(3, 200))
    level = np.r_[0, np.cumsum(push + wind)[:-1]]
    log, run = tmp_path / "rig.csv", tmp_path / "run"
    # The belief holds the latest disturbance, so a multiple of it can be read off exactly.
    table = np.c_[push, wind, level, 3 * wind, noise]
    np.savetxt(log, table, delimiter=",", header="push,wind,level,<b>gust,noise", comments="")
    episodes = reverie.read_episodes(log, actions=["push"], observations=["level"], disturbances=["wind"])
    sizes = {name: SMALL[name] for name in ("memory_size", "hidden_size", "batch_size", "window")}
    reverie.fit(episodes, updates=2, out=run, holdout=0.4, **sizes)
    weights = {file: file.read_bytes() for file in (run / "checkpoints").iterdir()}

    main(["report", str(run), "--probe", str(log)])
    page = Page(run)
    assert page.images.keys() == {name for name in CHARTS if "eturn" not in name and "reward" not in name} | {
        "Held-out error against updates",
        "Coverage of forecast intervals",
        "The simulation beside the truth, its residuals, and the inputs",
        "Step responses",
        "A setpoint step and a load",
    }
    assert not any(words in page.text for words in ("clip of", "no clip", "return rising", "reward predicted"))
    titles = "".join(ElementTree.fromstring(page.images["Open-loop predictions of each dimension"]).itertext())
    assert "level" in titles and "wind" not in titles
    assert "b" not in page.tags and re.search(r"<b>gust11\.00capturednoise1-?0\.\d\dnot captured", page.text)
    assert weights == {file: file.read_bytes() for file in (run / "checkpoints").iterdir()}
    with pytest.raises(reverie.ReverieError, match="no quantity"):
        report.run([str(run), "--probe", str(run)])
    with pytest.raises(reverie.ReverieError, match="how to read the data of --probe"):
        report.run([str(run), "--actions", "push"])

    # Only the wind in the last rows differs, which the forecast must get.
    table[190:, 1] += 5
    np.savetxt(tmp_path / "gale.csv", table[:, :3], delimiter=",", header="push,wind,level", comments="")
    capsys.readouterr()
    main(["predict", str(run), str(log), str(tmp_path / "gale.csv"), "--context", "184", "--horizon", "16"])
    assert "gale: 1 window from 1 episode" in capsys.readouterr().out
    calm, gale = (dict(np.load(run / "forecasts" / f"{name}.npz")) for name in ("rig", "gale"))
    assert not any("wind" in key or "reward" in key for key in calm)
    differs = calm["observations/level/mean"] != gale["observations/level/mean"]
    assert not differs[0, :6].any() and differs[0, -1].all()
