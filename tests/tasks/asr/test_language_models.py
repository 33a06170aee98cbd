import gzip
import itertools
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

import kenlm
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ps_trainer.cli.main import main
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput
from ps_trainer.tasks.asr.beam_search import BeamSearch
from ps_trainer.tasks.asr.decoding import Decoding
from ps_trainer.tasks.asr.kenlm_files import open_language_model
from tests.compat import tf1

MODELS = Path(__file__).parent / "language_models"
ARPA = (MODELS / "words.arpa").read_text()
WORDS = {"the", "cat", "sat", "on", "a", "mat"}


def logits_of(frames, labels=tf1.ENGLISH):
    """Each entry lists a frame's likely labels, the likeliest first. A blank follows each."""
    logits = np.full((2 * len(frames), len(labels) + 1), -9, np.float32)
    logits[1::2, -1] = 0
    for place, frame in enumerate(frames):
        for rank, label in enumerate(frame):
            logits[2 * place, labels.index(label)] = -0.5 * rank
    return logits


MISHEARD = [*"the ", "kc", *"at s", "ea", "t"]


def decoding(path, labels=tf1.ENGLISH, **settings):
    return Decoding(path, labels, Settings(**settings), None)


def unigrams(tmp_path, scores):
    entries = {"<unk>": -5, "<s>": -99, "</s>": -1, **scores}
    lines = [f"{score} {word}" for word, score in entries.items()]
    (tmp_path / "lm").write_text("\n".join(["\\data\\", f"ngram 1={len(lines)}", "\\1-grams:", *lines, "\\end\\"]))
    return tmp_path / "lm"


@pytest.mark.parametrize("name", ["words.arpa", "words.binary", "unlisted.binary", "words.scorer"])
@pytest.mark.parametrize("case", [str, str.upper])
def test_each_kind_of_file_mends_what_was_misheard_in_either_case(name, case, capfd):
    labels = case(tf1.ENGLISH)
    opened = decoding(MODELS / name, labels)
    assert opened.search.text(logits_of(list(map(case, MISHEARD)), labels)) == case("the cat sat")
    assert capfd.readouterr().err == ""


def test_a_binarys_words_and_a_scorers_weights_are_read(tmp_path):
    scorer = open_language_model(MODELS / "words.scorer", tf1.ENGLISH, tmp_path)
    binary = open_language_model(MODELS / "words.binary", tf1.ENGLISH, tmp_path)
    assert (set(binary.words), set(scorer.words), scorer.weights) == (WORDS, WORDS, (0.75, 1.5))


@pytest.mark.parametrize(
    "content",
    [
        f"A preamble that mentions \\data\\ too.\n{ARPA}".encode(),
        ARPA.replace("\t", "  ").replace("\n", " \r\n").encode("utf-16"),
        gzip.compress(ARPA.encode()),
    ],
    ids=["a preamble", "from Windows", "gzipped"],
)
def test_arpa_files_as_people_have_them(tmp_path, content):
    (tmp_path / "lm.binary").write_bytes(content)
    assert decoding(tmp_path / "lm.binary").search.text(logits_of(MISHEARD)) == "the cat sat"


@pytest.mark.parametrize(
    ("labels", "frames", "extra", "text"),
    [
        ("你泥好", ["泥你", "好", "好"], {}, "你好好"),
        (" 你泥好", ["泥你", " ", "好", "好"], {}, "你 好好"),
        (" 你泥好", ["泥你", " ", "好"], {"<space>": -0.1}, "你 好"),
    ],
)
def test_by_characters(tmp_path, labels, frames, extra, text):
    opened = decoding(unigrams(tmp_path, {"你": -0.5, "泥": -3, "好": -0.5, **extra}), labels)
    assert (opened.search.unit, opened.search.text(logits_of(frames, labels))) == ("character", text)


@pytest.mark.parametrize(
    ("entry", "labels", "frames", "text"),
    [
        ("Paris", " aibprs", ["bp", *"aris"], "paris"),
        ("été", " det", ["e", "dt", "e"], "ete"),
        ("e\u0301te\u0301", " deét", ["é", "dt", "eé"], "été"),
        ("l\u2019eau", " 'aelou", ["l", "'", "oe", *"au"], "l'eau"),
        ("KIZ", " i\u0131kz", ["k", "i\u0131", "z"], "k\u0131z"),
        ("cat", " CKackt", ["KC", *"at"], "Cat"),
        ("cat", " ,ackt", ["kc", *"at,"], "cat,"),
        ("cat", "ackt", ["kc", *"at"], "cat"),
    ],
    ids=["capitals", "accents", "decomposed", "apostrophe", "Turkish", "both cases", "punctuation", "one word"],
)
def test_an_entry_serves_as_the_alphabet_writes_it(tmp_path, entry, labels, frames, text):
    assert decoding(unigrams(tmp_path, {entry: -0.5}), labels).search.text(logits_of(frames, labels)) == text


def test_a_last_space_that_the_model_scores_is_a_hypothesis_of_its_own(tmp_path):
    search = decoding(unigrams(tmp_path, {"a": -0.5, "|": -0.25}), " a").search
    found = search.hypotheses(search.shortlist(np.log([[1e-9, 1, 1e-9], [0.9, 1e-9, 0.1]]).astype(np.float32)))
    assert {each.entries: np.exp(each.acoustic) for each in found} == pytest.approx({1: 0.1, 2: 0.9}, rel=1e-4)
    assert search.hypotheses(search.shortlist(logits_of(" a  a", " a")))[0].entries == 5


def test_an_exports_own_model_is_not_judged_again(tmp_path):
    (path := tmp_path / "language_model.arpa").write_text(ARPA)
    (tmp_path / "export.json").write_text("{}")
    assert decoding(path, " aждф").search.text(logits_of("a", " aждф")) == "a"


@pytest.mark.parametrize("unit", ["word", "character"])
@pytest.mark.parametrize("seed", range(3))
def test_the_scores_are_those_of_a_sum_over_every_path(tmp_path, unit, seed):
    labels, model = " atonchesm", kenlm.Model(str(MODELS / "words.arpa"))
    logits = np.full((6, len(labels) + 1), -np.inf, np.float32)
    logits[:, tried := [0, 1, 2, len(labels)]] = np.log(np.random.default_rng(seed).dirichlet([4] * 4, 6))
    totals = Counter()
    for path in itertools.product(tried, repeat=len(logits)):
        text = "".join(labels[label : label + 1] for label, _ in itertools.groupby(path))
        totals[" ".join(text.split())] += np.exp(logits[range(len(logits)), path].sum())
    settings = Settings(lm_unit=unit, lm_alpha=0.01, lm_beta=0.5, beam_width=5000)
    search = BeamSearch(open_language_model(MODELS / "words.arpa", labels, tmp_path), labels, settings)
    found = search.hypotheses(search.shortlist(logits))
    assert {each.text: np.exp(each.acoustic) for each in found} == pytest.approx(totals, rel=1e-4)
    for each in found:
        entries = each.text.split() if unit == "word" else list(each.text.replace(" ", ""))
        language = model.score(" ".join(entries)) - 10 * sum(entry not in WORDS for entry in entries)
        assert (each.language, each.entries) == (pytest.approx(language * np.log(10), rel=1e-5), len(entries))


def test_a_model_that_only_adds_errors_on_dev_gets_no_weight(tmp_path):
    opened = decoding(unigrams(tmp_path, {"cat": -0.5}), lm_alpha_max=1000)
    clips = [(logits_of(["bc", "a", "t"]), "bat")]
    assert opened.calibrate(clips, {})["lm_alpha"] == 0 and opened.search.text(clips[0][0]) == "bat"


def test_tuning_finds_weights_that_the_usual_ones_miss(tmp_path):
    opened = decoding(path := unigrams(tmp_path, {"cat": -0.5, "bat": -2}))
    clips = [(logits_of(["bc", "a", "t"]), "bat"), (logits_of(["kc", "a", "t"]), "cat")]
    assert [opened.search.text(logits) for logits, _ in clips] == ["cat", "cat"]
    tuned = opened.calibrate(clips, {})
    assert [opened.search.text(logits) for logits, _ in clips] == ["bat", "cat"]
    assert decoding(path).calibrate(None, tuned) == tuned
    assert decoding(path, lm_beta=3).calibrate(None, tuned) == tuned | {"lm_beta": 3}
    assert decoding(MODELS / "words.arpa").calibrate(None, tuned)["lm_alpha"] == 0.93


@pytest.mark.parametrize(
    ("content", "labels", "message"),
    [
        (b"the cat sat", tf1.ENGLISH, "is not a KenLM model"),
        (ARPA[:-20].encode(), tf1.ENGLISH, "line 23|cut short"),
        (ARPA.replace("1=9", "1=19").encode(), tf1.ENGLISH, "KenLM cannot read"),
        ((MODELS / "words.binary").read_bytes()[:300], tf1.ENGLISH, "KenLM cannot read"),
        ((MODELS / "words.scorer").read_bytes(), " ab", "another alphabet"),
        ((MODELS / "words.scorer").read_bytes(), " " + tf1.ENGLISH[:0:-1], "another alphabet"),
        (ARPA.encode(), " 你好", "spells no entry"),
        ((MODELS / "unlisted.binary").read_bytes(), " 你好", "spells no entry"),
        (ARPA.encode(), " aждф", r"spells only 1 of the 6 entries .* Give a model of text in this alphabet"),
    ],
    ids=range(9),
)
def test_a_model_that_cannot_serve_is_refused(tmp_path, content, labels, message):
    (tmp_path / "lm").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        decoding(tmp_path / "lm", labels)


@pytest.mark.parametrize("name", ["words.arpa", "words.scorer"])
@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_model_is_read_or_refused_and_nothing_else(tmp_path_factory, name, edits):
    content, folder = bytearray((MODELS / name).read_bytes()), tmp_path_factory.mktemp("lm")
    for place, byte in edits:
        content[place % len(content)] = byte
    (folder / "lm").write_bytes(content)
    with suppress(BadInput):
        assert len(open_language_model(folder / "lm", tf1.ENGLISH, folder).words or []) < 1000


def test_an_export_carries_its_model_and_transcribes_as_evaluate_does(tmp_path, speech, capsys):
    weak = tf1.variables() | {"layer_6/weights": tf1.variables()["layer_6/weights"] / 1000}
    (lm := tmp_path / "lm").write_text(ARPA)
    flags = [f"--checkpoint_dir={tf1.write(tmp_path / 'run', weak)}", f"--lm_binary_path={lm}", "--beam_width=8"]
    flags += [f"--dev_files={speech}/dev.csv"]
    assert main(["export", *flags, f"--export_dir={tmp_path}/e"]) == 0 and "tuned on dev" in capsys.readouterr().out
    assert (
        main(["evaluate", *flags, f"--test_files={speech}/test.csv", f"--test_output_file={tmp_path}/o", "--json"]) == 0
    )
    assert list(json.loads(capsys.readouterr().out))[:6] == [
        "samples",
        "loss",
        "wer",
        "cer",
        "greedy_wer",
        "greedy_cer",
    ]
    lm.unlink()
    samples = json.loads((tmp_path / "o").read_text())
    texts = []
    for more in ([], ["--lm_binary_path="]):
        assert (
            main(["transcribe", f"--export_dir={tmp_path}/e", *more, *(each["wav_filename"] for each in samples)]) == 0
        )
        texts.append(capsys.readouterr().out.splitlines())
    assert texts[0] == [each["res"] for each in samples] != texts[1]


def test_a_missing_decoder_is_named_before_training(tmp_path, speech, monkeypatch, capsys):
    monkeypatch.setattr("ps_trainer.config.checks.find_spec", lambda _: None)
    assert main([f"--train_files={speech}/train.csv", f"--checkpoint_dir={tmp_path}", f"--lm={MODELS}/words.arpa"]) == 2
    assert "pip install '.[lm]'" in capsys.readouterr().err
