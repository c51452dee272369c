import math
from collections import Counter

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

import reverie
from reverie.datasets.storage.episode_file import read_episode, write_episode
from reverie.datasets.word_vectors import WordVectors
from reverie.errors import ReverieError
from reverie.metrics import TextMetrics
from reverie.nn.text import TextAutoencoder
from reverie.settings import Settings
from reverie.settings.options import with_values
from reverie.text import UNKNOWN_WORD, Vocabulary, are_quantities, count_words, words_in

SENTENCES = st.lists(st.sampled_from("abc"), max_size=9).map(" ".join)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don\u2019t open the RED door, then go.", "don't open the red door , then go ."),
        ("valve_2 at 3.5 bar (high-high)", "valve_2 at 3.5 bar ( high-high )"),
        ("Cafe\u0301\u00a0\ufb01n", "caf\u00e9 fin"),
        ("\u5f00\u95e8 now", "\u5f00 \u95e8 now"),
        ("\u0928\u092e\u0938\u094d\u0924\u0947", "\u0928\u092e\u0938\u094d\u0924\u0947"),
        (UNKNOWN_WORD, "< unknown >"),
    ],
)
def test_words(text, words):
    assert words_in(text) == tuple(words.split())


def test_a_full_vocabulary_keeps_its_numbers_and_counts_the_rest_as_unknown():
    vocabulary = Vocabulary(5)
    for texts in (["b a"], ["c d d", "a"], ["e"]):
        vocabulary.admit(counts := count_words(texts))
        vocabulary.count(counts)
    assert list(vocabulary.counts.items()) == [(UNKNOWN_WORD, 2), ("b", 1), ("a", 2), ("d", 2)]
    numbers = vocabulary.numbered(np.array(["d c", "", "A b a b"]), 3)
    assert numbers.tolist() == [[4, 1, 0], [0, 0, 0], [3, 2, 3]]
    assert Vocabulary(counts=vocabulary.counts).spelled(numbers).tolist() == ["d <unknown>", "", "a b a"]
    assert not vocabulary.admit(Counter(f=9))


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=12), st.integers(1, 5))
def test_bleu_is_that_of_sacrebleu_in_any_batches(pairs, size):
    guesses, truths = zip(*pairs, strict=True)
    ours = sum(TextMetrics(guesses[at : at + size], truths[at : at + size]) for at in range(0, len(pairs), size))
    assert ours.bleu() == pytest.approx(sacrebleu.corpus_bleu(guesses, [truths], tokenize="none").score / 100, abs=1e-9)


def test_scores_of_a_text_that_stops_short():
    metrics = TextMetrics([[1, 2, 3, 4], "a"], [[1, 2, 3, 4, 5], ["b"]])
    assert metrics.token_accuracy() == 4 / 6
    assert metrics.bleu() == pytest.approx(math.exp(1 - 6 / 5) * 0.8**0.25)
    assert metrics.bleu(order=1) == pytest.approx(math.exp(1 - 6 / 5) * 0.8)


@pytest.mark.parametrize("given", [("a b", "a b"), (["a"], []), ([1], [1]), ([[[1]]], [[[1]]])])
def test_what_is_no_list_of_texts_is_refused(given):
    with pytest.raises(ReverieError, match="Give"):
        TextMetrics(*given)


def test_the_chances_of_all_texts_add_up_to_one_and_padding_changes_nothing():
    settings = with_values(Settings(), {"vocabulary_size": 3, "hidden_size": 4})
    coder = TextAutoencoder(np.random.default_rng(0), 2, 2, settings)
    texts = jnp.array([[0, 0], [1, 0], [2, 0], [1, 1], [1, 2], [2, 1], [2, 2]], float)
    assert jnp.exp(-coder.loss(jnp.ones((7, 2)), texts)).sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(coder.encode(texts)[1:3], coder.encode(texts[1:3, :1]), atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("heading", "space", "end"), [("", " ", "\n"), ("4 2\n", " ", " \r\n"), ("", "\t", "\n\n")])
def test_word_vectors_as_they_are_saved(tmp_path, encoding, heading, space, end):
    lines = ["The 5 6", "caf\u00e9 au 7 8", "Caf\u00e9 3e0 -4", "\xa0at 0 0", "the 1 2", "at home 7 8"]
    (path := tmp_path / "v.txt").write_bytes((heading + end.join(lines).replace(" ", space)).encode(encoding))
    found = WordVectors(str(path)).of(["the", "caf\u00e9", "at", "none"])
    assert {word: each.tolist() for word, each in found.items()} == {"the": [1, 2], "caf\u00e9": [3, -4]}


@pytest.mark.parametrize("content", [b"", b"a,1,2\n", b"a 1 nan\n", b"some plain words\n", bytes(range(256))])
def test_other_files_are_no_word_vectors(tmp_path, content):
    (path := tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(ReverieError, match="as GloVe writes"):
        WordVectors(str(path))


def test_only_a_named_column_of_words_is_text(tmp_path):
    said = ["pump on", "", "valve 2, open", "pump on"]
    table = pd.DataFrame({"time": [0, 1, 2, 3], "u": [0.5, 1, 0, 1], "y": [1, 3, 2, 0], "note": said, "volts": "3 V"})
    table.to_csv(path := tmp_path / "log.csv", index=False)
    assert reverie.read_episodes(path, actions=["u"])[0].observations.keys() == {"y"}
    (episode,) = reverie.read_episodes(path, actions=["u"], observations=["y", "note"])
    write_episode(tmp_path / "stored.npz", episode)
    assert read_episode(tmp_path / "stored.npz").observations["note"].tolist() == said
    (finer,) = reverie.read_episodes(table, actions=["u"], observations=["note"], resample=0.5, time_unit="s")
    assert finer.observations["note"].tolist() == np.repeat(said, 2)[:-1].tolist()
    with pytest.raises(ReverieError, match="holds '3 V'"):
        reverie.read_episodes(path, actions=["u"], observations=["volts"])


@pytest.mark.parametrize(
    "cells", ["21.5 deg C", "1 234.5 kW", "USD 40", "$4", "[0.1 2e-3]", "1.5|ERR|ERR|2", "-3 degrees"]
)
def test_quantities_are_no_text(cells):
    assert are_quantities(cells.split("|"))
    assert not are_quantities(["floor 3", "3 doors are open", "12"])


def test_blanks_among_strings_are_texts_of_no_words():
    episode = reverie.Episode(observations={"said": pd.Series(["a", None, np.nan])}, actions=np.zeros(2))
    assert episode.observations["said"].tolist() == ["a", "", ""]


@pytest.mark.parametrize("is_table", [False, True])
def test_a_named_array_of_an_npz_file_is_text(tmp_path, is_table):
    said, actions = ["pump on", "pump off", "pump on"], "u" if is_table else "actions"
    np.savez(path := tmp_path / "log.npz", observations=np.eye(3), said=said, **{actions: [0.5, 1, 0]})
    (episode,) = reverie.read_episodes(path, observations=["said"], **{"actions": ["u"]} if is_table else {})
    assert episode.observations["said"].tolist() == said


def test_a_day_without_messages_is_read_and_one_with_numbers_for_them_is_named(tmp_path):
    for name, notes in {"a": ["", ""], "b": ["pump on", "stop"], "c": ["yes", "no"]}.items():
        table = pd.DataFrame({"u": np.sin(np.arange(40)), "y": np.cos(np.arange(40)), "note": notes * 20})
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    with pytest.warns(UserWarning, match=r"c\.csv holds note \[\].*note as text"):
        episodes = reverie.read_episodes(tmp_path, actions=["u"], observations=["y", "note"])
    assert [each.observations["note"][0] for each in episodes] == ["", "pump on"]
