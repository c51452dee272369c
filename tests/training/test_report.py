import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

from helpers import SMALL, train_small
from PIL import Image

import reverie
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
    main(["report", str(run_copy)])
    page = Page(run_copy)
    assert page.images.keys() == CHARTS
    assert not page.tags & {"script", "link", "iframe"}
    assert "140 steps in 20 episodes" in page.text and "There is no clip" in page.text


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
