import io
import json
import sys
import warnings
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.datasets.options import Reading

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CLEAN = "time,x,a\n0.0,1000.5,1.25\n0.5,1001.75,-2.5\n1.0,999.25,0.75\n1.5,1000.0,3.0\n"
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return reverie.read_episodes(tmp_path / "log.csv", **{"actions": "a"} | options)

    return read_text


def seen(episode):
    return episode.observations["x"][: len(episode) + (not episode.lacks_last_observation)].tolist()


def indexed(name):
    return "\n".join([name + HEADER, *(f"{number},{row}" for number, row in enumerate(ROWS))])


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "points for thousands": CLEAN.replace(",", ";").replace(".", ",").replace(";100", ";1.00"),
    "commas for thousands": CLEAN.replace("1000.5", '"1,000.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "latin-1 title": ("Prüfstand\n" + CLEAN).encode("latin-1"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.strip(),
    "titles": 'Rig 3,,\nOperator,Ann\n"Rate, in Hz",2\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "upper case": CLEAN.upper(),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "pandas index": indexed(","),
    "named index": indexed("Index,"),
    "r index": indexed(""),
    "savetxt header": "# " + CLEAN,
    "units": "\n".join([HEADER, "s,m,N", *ROWS]),
    "comments": CLEAN.replace("\n1.0", "\n# paused, briefly\n1.0"),
    "repeated header": CLEAN.replace("\n1.0", f"\n{HEADER}\n1.0"),
    "footer": CLEAN + "Total,4001.5,2.5\nEnd of log\n",
    "newest first": "\n".join([HEADER, *ROWS[::-1]]),
    "ledger negative": CLEAN.replace("-2.5", "(2.5)"),
    "minus sign": CLEAN.replace("-2.5", "\u22122.5"),
    "a note of many cells": CLEAN.replace("\n1.0", "\n# a, b, c, d, e, f, g\n1.0"),
    "notes below the header": "\n".join([HEADER, "Type,REAL32,REAL32", "Offset,512,516", "", *ROWS]),
    "a line break in a name": CLEAN.replace("time", '"time\n(s)"'),
    "units beside spaced names": CLEAN.replace(",", " ").replace("time", "time (s)"),
    "more notes than rows": "".join(f"Note {at},{at}\n" for at in range(3)) + "Samples,4,4\nRate,2,2\n" + CLEAN,
    "old mac lines": CLEAN.replace("\n", "\r"),
    "windows-1252": CLEAN.replace("time", "time,°C µs m/s²")
    .replace("\n0.0", "\n0.0,")
    .replace("\n0.5", "\n0.5,")
    .replace("\n1.0", "\n1.0,")
    .replace("\n1.5", "\n1.5,")
    .encode("cp1252"),
    "no last action": CLEAN.replace("3.0", ""),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.parametrize("observations", ["x", None])
def test_an_ordinary_variant_reads_like_the_clean_file(text, observations, read):
    (episode,) = read(text, observations=observations)
    observed = {name if observations else name.lower(): rows.tolist() for name, rows in episode.observations.items()}
    assert observed == {"x": [1000.5, 1001.75, 999.25, 1000.0]}
    assert (episode.actions.tolist(), episode.dt, episode.rewards) == ([[1.25], [-2.5], [0.75]], 0.5, None)


@given(
    values=st.lists(st.tuples(st.floats(-1e30, 1e30), st.floats(-1e30, 1e30)), min_size=2, max_size=6),
    dialect=st.sampled_from([",.", ";,", "\t.", "\t,", "|.", " .", " ,"]),
)
def test_numbers_come_back_exactly(tmp_path_factory, values, dialect):
    path, values = tmp_path_factory.mktemp("table") / "log", [(0.5, 0.5), *values]
    lines = [f"x{dialect[0]}a", *(f"{x!r}{dialect[0]}{a!r}".replace(".", dialect[1]) for x, a in values)]
    path.write_text("\n".join(lines))
    (episode,) = reverie.read_episodes(path, actions="a")
    assert episode.observations["x"].tolist() == [x for x, _ in values]
    assert episode.actions[:, 0].tolist() == [a for _, a in values[:-1]]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("Title\n\n" + CLEAN.replace("-2.5", "high"), {}, r"log\.csv, row 5, column 'a' holds 'high'"),
        (CLEAN.replace("999.25", "inf"), {}, "row 4, column 'x' holds 'inf'"),
        (CLEAN.replace("\n1.0", "\n#REF!"), {}, "row 4, column 'time' holds '#REF!'"),
        (CLEAN.replace("999.25", "999,25"), {}, "row 4 has more cells"),
        ('x,a\n"1,000",1\n"1,001",2\n', {}, "row 2.*decimals or thousands"),
        ("x;a\n1.000;1\n1.001;2\n", {}, "row 2.*decimals or thousands"),
        ("date,x,a\n01/02/2024,0,1\n01/03/2024,1,1\n01/04/2024,2,1\n", {}, "the day or the month"),
        (CLEAN, {"actions": None}, "--actions.*time, x, a"),
        (CLEAN, {"actions": "u"}, "no column 'u'. Choose from time, x, a"),
        (CLEAN, {"observations": "A"}, "one column"),
        (CLEAN.replace("time", "x"), {}, "2 columns called 'x'"),
        (CLEAN.replace("time", "y"), {"resample": 0.1}, "no time column"),
        (CLEAN, {"resample": 1e-12}, "limit"),
        (CLEAN.replace("\n1.0", "\n0.1"), {"time": "time"}, "time goes back at row 4"),
        ("e,x,a\n" + "1,0,1\n2,0,1\n" * 3, {"episode": "e"}, "alternate"),
        ("e,x,a\n1,0,1\n1,1,1\n,2,1\n2,0,1\n", {"episode": "e"}, "row 4, column 'e' is blank"),
        (HEADER, {}, "no rows of numbers"),
        ("\n".join(ROWS), {}, "no column 'a'. Choose from 1, 2, 3"),
        (CLEAN.replace("0.0,1000.5", "about 0,1000.5"), {}, "row 2, column 'time' holds 'about 0'"),
        ("time since start a x\n0 1 2\n1 2 4\n", {}, "fewer cells than the 5 names"),
        (("Время;x;a\n0;1;2\n1;2;4\n").encode("cp1251"), {"time": "Время"}, "--encoding"),
        (f"{HEADER}\n{ROWS[0]}", {}, "no whole step"),
    ],
)
def test_a_mistake_is_named(text, options, words, read):
    with pytest.raises(ReverieError, match=words):
        read(text, **options)


def test_an_encoding_can_be_stated(read):
    assert list(read("温度;a\n1;2\n3;4\n".encode("cp932"), encoding="cp932")[0].observations) == ["温度"]


def test_every_column_gets_its_use(read):
    text = "run,x,a,b,wind,r,note\nA,0,1,5,7,10,\nA,1,2,6,8,20,gust\nA,3,0,0,9,0,\nB,9,-1,4,3,30,\nB,8,0,0,2,0,\n"
    first, second = read(text, actions=["b", "a"], disturbances="wind", reward="r", episode="run")
    np.testing.assert_equal((first.observations, first.disturbances), ({"x": [0, 1, 3]}, {"wind": [7, 8, 9]}))
    assert (first.actions.tolist(), first.rewards.tolist(), first.dt) == ([[5, 1], [6, 2]], [10, 20], None)
    assert (second.observations["x"].tolist(), second.rewards.tolist()) == ([9, 8], [30])
    assert read(text).lengths == [2, 1]


def test_a_cut_off_last_row_is_left_out(read):
    with pytest.warns(UserWarning, match="cut off in row 5"):
        assert read(CLEAN[:-8])[0].observations["x"].tolist() == [1000.5, 1001.75, 999.25]


@pytest.mark.parametrize(
    ("name", "times", "period"),
    [
        ("t", ["0.1", "0.2", "0.3"], 0.1),
        ("Time (ms)", ["0", "20", "40"], 0.02),
        ("timestamp", ["1700000000.01", "1700000000.02", "1700000000.03"], 0.01),
        ("timestamp", ["1700000000000", "1700000000250", "1700000000500"], 0.25),
        ("timestamp", ["2024-03-31T00:30:00Z", "2024-03-31T03:30:00+02:00", "2024-03-31T02:30:00Z"], 3600),
        ("time", ["23:50", "23:55", "0:00"], 300),
        ("time", ["24:58", "24:59", "25:00"], 1),
        ("time", ["00:01.0", "00:01.5", "00:02.0"], 0.5),
        ("t", ["0", "0.25", "0.5"], 0.25),
        ("TimeUS", ["5000000", "5020000", "5040000"], 0.02),
        ("time/h", ["0", "2", "4"], 7200),
        ("logged", ["2024-03-01 10:00:00,5", "2024-03-01 10:00:01,0", "2024-03-01 10:00:01,5"], 0.5),
        ("when", ["3/1/24 11:59 AM", "3/1/24 12:00 PM", "3/1/24 12:01 PM"], 60),
        ("time", ["23:59:59", "00:00:00", "00:00:01"], 1),
        ("date", ["01.02.2024 23:50", "02.02.2024 00:00", "02.02.2024 00:10"], 600),
        ("date", ["2/28/2024", "2/29/2024", "3/1/2024"], 86_400),
        ("date", ["28 Feb 2024", "29 February 2024", "01-Mar-24"], 86_400),
        ("timestamp", ["45352.9166666667", "45352.9236111111", "45352.9305555556"], 600),
        ("T", ["20.5", "20.6", "21.9"], None),
    ],
)
@pytest.mark.parametrize("between", ["\t", ";"])
def test_a_time_column_gives_the_period(name, times, period, between, read):
    (episode,) = read("\n".join(map(between.join, [(name, "x", "a"), *((time, "1.5", "0") for time in times)])))
    assert (episode.dt, name in episode.observations) == (period, period is None)


UNEVEN = "time_s,x,a,r\n0,0,1,1\n1,1,2,2\n2,3,3,6\n4,9,4,4\n5,13,5,0\n"


def test_a_dropped_row_is_filled_as_resampling_would(read):
    with pytest.warns(UserWarning, match="short gap before row 5"):
        (filled,) = read(UNEVEN, reward="r")
    for episode in (filled, *read(UNEVEN, resample=1, reward="r")):
        assert (episode.observations["x"].tolist(), episode.dt) == ([0, 1, 3, 6, 9, 13], 1)
        assert (episode.actions[:, 0].tolist(), episode.rewards.tolist()) == ([1, 2, 3, 3, 4], [1, 2, 3, 3, 4])


def test_files_of_different_rates_are_refused_unless_resampled(tmp_path):
    (tmp_path / "fast.csv").write_text(CLEAN)
    (tmp_path / "slow.csv").write_text("TIME (s),A,X\n0,1,0\n1,1,1\n2,1,2\n")
    with pytest.raises(ReverieError, match=r"1 s in .*slow.*0\.5 s in .*fast"):
        reverie.read_episodes(tmp_path, actions="a")
    assert reverie.read_episodes(tmp_path, actions="a", resample=0.5)[1].observations["x"].tolist() == [
        0,
        0.5,
        1,
        1.5,
        2,
    ]


def test_options_survive_json():
    reading = Reading.checked(actions="a", observations=["x", "y"], time="t", resample=1, shift_actions=np.int64(-1))
    assert reading == Reading(actions=("a",), observations=("x", "y"), time="t", resample=1.0, shift_actions=-1)
    assert Reading.checked(**json.loads(json.dumps(asdict(reading)))) == reading


@pytest.mark.parametrize(
    "options",
    [
        {"action": "a"},
        {"actions": 3},
        {"actions": "a", "observations": "a"},
        {"reward": ["r", "s"]},
        {"episode_length": 1},
        {"resample": 0},
        {"shift_actions": 0.5},
        {"rows": "1:2:3"},
        {"time_unit": "weeks"},
        {"encoding": "hex"},
        {"dt": -1},
    ],
)
def test_a_senseless_option_is_refused(options):
    with pytest.raises(ReverieError):
        Reading.checked(**options)


def test_info_escapes_what_the_terminal_cannot_show(tmp_path, monkeypatch):
    (tmp_path / "log.csv").write_text("a,θ\n1,2\n3,4\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    main(["info", str(tmp_path)])
    assert rb"\u03b8" in sys.stdout.buffer.getvalue()


def test_info_lists_columns_and_takes_names_in_either_form(tmp_path, capsys):
    (tmp_path / "log.csv").write_text(UNEVEN)

    def info(*flags):
        main(["info", str(tmp_path), "--json", *flags])
        return json.loads(capsys.readouterr().out)

    assert info()["columns"]["x"] == "numbers from 0 to 13"
    with warnings.catch_warnings(action="ignore"):
        assert "uneven" in info("--actions", "a")["warnings"][0]
    facts = info("--actions", "a", "--observations", "x,r", "--resample", "1")
    assert facts == info("--actions", "a", "--observations", "x", "r", "--resample", "1")
    assert (facts["steps"], list(facts["observations"])) == (5, ["x", "r"])


ENDED = {
    "both flags": "t,x,a,next_x,terminated,truncated\n0,0,1,1,False,False\n1,1,2,3,False,False\n2,3,4,7,True,False\n"
    "0,9,1,10,False,False\n1,10,2,12,False,True\n",
    "done beside a limit": "x,a,Done,timeout\n0,1,0,0\n1,2,0,0\n3,4,1,0\n9,1,0,0\n10,2,1,1\n",
    "a row for the outcome": "x,a,done\n0,1,0\n1,2,1\n3,,\n9,1,0\n10,,\n",
    "a flag beside the outcome": "x,a,done\n0,1,0\n1,2,0\n3,,1\n9,1,0\n10,,0\n",
}


@pytest.mark.parametrize("text", ENDED.values(), ids=ENDED)
def test_a_log_of_steps_is_split_where_it_marks_an_ending(read, text):
    found = [(each.observations.keys(), seen(each), each.terminated) for each in read(text)]
    assert found == [({"x"}, [0, 1, 3], True), ({"x"}, [9, 10], False)]


def test_a_t_that_counts_steps_is_no_clock_unless_it_is_named(read):
    text = "t,x,a\n0,0,1\n1,1,2\n2,3,4\n"
    assert (read(text)[0].dt, read(text, time="t")[0].dt) == (None, 1)


def test_no_step_leads_into_an_episode_of_one_row(read):
    episodes = read("x,a,done\n0,1,0\n1,2,1\n50,1,1\n9,1,0\n10,1,0\n")
    assert list(map(seen, episodes)) == [[0, 1], [50], [9, 10]]


def test_a_column_called_episode_splits_where_the_marks_do_not(read):
    text = "episode,x,a,terminated\n0,0,1,0\n0,1,2,{}\n1,9,1,0\n1,10,1,0\n"
    assert [read(text.format(mark)).lengths for mark in (1, 0)] == [[2, 1], [1, 1]]


def test_a_status_called_done_is_a_reading(read):
    (episode,) = read("x,a,done\n0,1,0\n1,2,1\n3,4,1\n7,1,1\n")
    assert episode.observations["done"].tolist() == [0, 1, 1, 1] and not episode.terminated


def test_files_that_order_their_columns_differently_give_one_order(tmp_path):
    (tmp_path / "1.csv").write_text("x,y,a\n0,5,1\n1,6,1\n")
    (tmp_path / "2.csv").write_text("y,a,x\n5,1,0\n6,1,1\n")
    assert [list(each.observations) for each in reverie.read_episodes(tmp_path, actions="a")] == [["x", "y"]] * 2
