"""Annotated recordings, as other libraries write and read them."""

import subprocess
from xml.etree import ElementTree

import av
import numpy as np
import pympi
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid

from ps_trainer.data import decoders
from ps_trainer.data.annotations import elan, praat, subtitles
from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.data.cache import examine
from ps_trainer.data.corpus import index_corpus
from ps_trainer.data.manifest import read_corpus
from ps_trainer.data.rows import Part, Reading, Row
from ps_trainer.data.timed_text import Transcript, Utterance, Word
from ps_trainer.data.transcripts import tidy
from ps_trainer.errors import BadInput
from tests.corpora import write_tone
from tests.processes import program_named

SAID = [(0.5, 1.25, 'say "hi" & <go>'), (2.0, 3.0, "ŋɔ́ 12")]
TRICKY = ['<b>"it\'s"</b>', "&amp;", "-->", "{\\an8}", "=1+1", "a\\Nb", "]]>"]


def rows_of(path, *tiers):
    rows = read_corpus(path, reading=Reading(needs_text=True, tiers=tiers))
    return [row.problem or (row.part.start, row.part.end, row.text, row.speaker) for row in rows]


def eaf(path, tiers, link=None, **media):
    """`tiers` has a participant and annotations for each name."""
    document = pympi.Eaf()
    for name, (participant, annotations) in tiers.items():
        document.add_tier(name, part=participant)
        for start, end, text in annotations:
            document.add_annotation(name, round(1000 * start), round(1000 * end), text)
    if link:
        document.add_linked_file(link, mimetype="audio/x-wav", **media)
    path.parent.mkdir(parents=True, exist_ok=True)
    document.to_file(path)
    return path


def grid(path, form="long_textgrid", **tiers):
    document = textgrid.Textgrid()
    for name, entries in tiers.items():
        document.addTier(textgrid.IntervalTier(name, entries, 0, 4))
    document.addTier(textgrid.PointTier("tones", [(1, "H")], 0, 4))
    document.save(str(path), form, includeBlankSpaces=True)
    return path


@pytest.fixture
def talk(tmp_path):
    return write_tone(tmp_path / "talk.wav", 4)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_a_textgrid_is_read_however_it_was_saved(talk, form, encoding):
    path = grid(talk.with_suffix(".TextGrid"), form, Ama=SAID)
    path.write_text(path.read_text().replace("0.5", "5e-1").replace("\n", "\r\n\r\n"), encoding)
    assert rows_of(path) == [(*each, "Ama") for each in SAID]


@pytest.mark.parametrize("form", ["text", "short text", "chronological text"])
def test_a_textgrid_is_read_in_each_text_format_of_praat_itself(talk, tmp_path, form):
    path = grid(talk.with_suffix(".TextGrid"), Ama=SAID, Kofi=[(0.25, 3.5, "1 2")])
    (script := tmp_path / "save.praat").write_text(f'Read from file: "{path}"\nSave as {form} file: "{path}"\n')
    subprocess.run([program_named("praat_nogui"), "--no-pref-files", "--run", script], check=True)
    assert rows_of(path, "*") == [*((*each, "Ama") for each in SAID), (0.25, 3.5, "1 2", "Kofi")]


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
def test_a_textgrid_that_is_cut_short_or_misquoted_is_refused(talk, form):
    text = (path := grid(talk.with_suffix(".TextGrid"), form, Ama=SAID)).read_text()
    for damaged, cause in [(text[: text.index("ŋ") - 2], "cut short"), (text.replace('""hi""', '"hi"'), r"line \d+")]:
        path.write_text(damaged)
        with pytest.raises(BadInput, match=cause):
            rows_of(path)


def test_a_tier_for_each_participant_needs_no_choice_and_a_translation_does(talk):
    tiers = {"A": ("Ama", SAID[:1]), "B": ("Kofi", SAID[1:]), "notes": (None, [])}
    assert rows_of(eaf(talk.with_suffix(".eaf"), tiers)) == [(*SAID[0], "Ama"), (*SAID[1], "Kofi")]
    tiers = {"tx@Ama": (None, SAID[:1]), "tx@Kofi": (None, SAID[1:]), "ft@Ama": (None, [(0.5, 1.25, "dis bonjour")])}
    path = eaf(talk.with_name("other.eaf"), tiers, talk.as_uri())
    with pytest.raises(BadInput, match=r"(?s)--tier.*\n  ft@Ama +1 annotation +'dis bonjour'"):
        rows_of(path)
    assert rows_of(path, "TX@*") == [(*SAID[0], "Ama"), (*SAID[1], "Kofi")]
    with pytest.raises(BadInput, match=r"(?s)has no tier text\..*tx@Ama"):
        rows_of(path, "text")


def test_a_recording_with_only_its_translation_so_far_is_not_taken_for_a_transcript(talk, tmp_path, capsys):
    grid(talk.with_suffix(".TextGrid"), said=SAID, french=[])
    grid(write_tone(tmp_path / "next.wav", 4).with_suffix(".TextGrid"), said=[], french=[(1, 2, "bonjour")])
    grid(write_tone(tmp_path / "last.wav", 4).with_suffix(".TextGrid"), phones=[(1, 2, "a")])
    eaf(talk.with_suffix(".eaf"), {"said": (None, SAID)})
    with pytest.raises(BadInput, match="several tiers"):
        rows_of(tmp_path)
    assert rows_of(tmp_path, "said") == [(*each, "said") for each in SAID]
    assert "last.TextGrid is left out" in capsys.readouterr().err


def test_dependent_tiers_take_their_parents_times_and_participant(talk):
    def annotation(kind, name, text, **attributes):
        more = " ".join(f'{key}="{value}"' for key, value in attributes.items())
        value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
        return (
            f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{name}" {more}>{value}</{kind}_ANNOTATION></ANNOTATION>\n'
        )

    def timed(name, text, start, end):
        return annotation("ALIGNABLE", name, text, TIME_SLOT_REF1=start, TIME_SLOT_REF2=end)

    (path := talk.with_suffix(".eaf")).write_text(
        f"""<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///talk.wav" TIME_ORIGIN="1000"/></HEADER>
        <TIME_ORDER><TIME_SLOT TIME_SLOT_ID="s" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="m"/>
        <TIME_SLOT TIME_SLOT_ID="e" TIME_VALUE="1500"/><TIME_SLOT TIME_SLOT_ID="x"/></TIME_ORDER>
        <TIER TIER_ID="mb" PARENT_REF="tx">{annotation("REF", "m2", "b", ANNOTATION_REF="t", PREVIOUS_ANNOTATION="m1")}
        {annotation("REF", "m1", "a", ANNOTATION_REF="t")}</TIER>
        <TIER TIER_ID="tx" PARENT_REF="ref">{annotation("REF", "t", "ab", ANNOTATION_REF="r")}</TIER>
        <TIER TIER_ID="ref" PARTICIPANT="Ama">{timed("r", "001", "s", "e")}</TIER>
        <TIER TIER_ID="wd" PARENT_REF="ref">{timed("w2", "two", "m", "e")}{timed("w1", "one", "s", "m")}</TIER>
        <TIER TIER_ID="loose">{timed("l", "lost", "x", "x")}</TIER></ANNOTATION_DOCUMENT>"""
    )
    assert [rows_of(path, tier) for tier in ("tx", "mb", "wd")] == [
        [(1, 2.5, text, "Ama")] for text in ("ab", "a b", "one two")
    ]
    assert rows_of(path, "loose") == ["the annotation has no time; align it in ELAN"]
    path.write_text(path.read_text()[:-30])
    with pytest.raises(BadInput, match=r"line 15: this is not whole XML"):
        rows_of(path, "tx")


@pytest.mark.parametrize(
    ("link", "audio"),
    [
        ("file:///C:/Users/Ama/My%20talk.wav", "notes/My talk.wav"),
        ("file:///D:\\field\\TALK 1.WAV", "notes/talk 1.wav"),
        ("file:///Users/ama/Cafe\u0301.wav", "Audio/Caf\xe9.flac"),
        ("file:///gone/video.mp4", "notes/session.wav"),
        ("http://example.org/far.wav", "2019/june/far.wav"),
    ],
)
def test_a_recording_is_found_though_its_path_is_another_computers(tmp_path, link, audio):
    eaf(tmp_path / "notes/session.eaf", {"A": (None, SAID)}, link)
    write_tone(tmp_path / "notes/unrelated.wav")
    assert rows_of(tmp_path)[0].startswith("its recording, ")
    (tmp_path / audio).parent.mkdir(parents=True, exist_ok=True)
    write_tone(tmp_path / audio)
    assert {row.audio for row in read_corpus(tmp_path, reading=Reading(needs_text=True))} == {str(tmp_path / audio)}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "talk.en.srt",
            "1\n00:00:00,5 --> 00:00:01,250 X1:0\n{\\an8}<i>Call</i>\n<unk> 911\n\n2\n0:00:02.000-->0:00:03,000\n\n"
            "3\n00:00:03,000 --> 00:00:04,000\nAT&amp;T\n1984",
            [(0.5, 1.25, "Call <unk> 911", ""), (3, 4, "AT&T 1984", "")],
        ),
        (
            "talk.vtt",
            "WEBVTT\n\nNOTE a note\n\nfirst\n00:00.500 --> 00:01.250 align:start\n<v.loud Ama>a &lt; b</v>\n\n"
            "NOTE more\n\n00:02.000 --> 00:02.500\n\nsecond\n00:03.000 --> 00:0x\nlost\n",
            [(0.5, 1.25, "a < b", "Ama"), "expected times such as 00:00:01,000 --> 00:00:02,500"],
        ),
        (
            "talk.wav.vtt",
            "WEBVTT\n\n00:00.000 --> 00:01.000\n \none<00:00.400><c> two</c><00:00.800><c> three</c>\n\n"
            "00:01.000 --> 00:01.010\none two three\n \n\n00:01.010 --> 00:02.000\none two three\nfour\n",
            [(0, 1, "one two three", ""), (1.01, 2, "four", "")],
        ),
    ],
)
def test_subtitles_give_their_spoken_text(talk, name, text, expected):
    talk.with_name(name).write_text(text)
    assert rows_of(talk.parent) == expected


def test_subtitles_in_two_languages_are_tiers(talk):
    for language in ("en", "pt-BR"):
        talk.with_name(f"talk.{language}.srt").write_text(f"1\n00:00:01,000 --> 00:00:02,000\nin {language}\n")
    with pytest.raises(BadInput, match="several tiers"):
        rows_of(talk.parent)
    assert rows_of(talk.parent, "pt-BR") == [(1, 2, "in pt-BR", "")]


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg"])
def test_a_long_recording_is_decoded_once_into_the_clips_that_seeking_gives(tmp_path, monkeypatch, suffix):
    samples = np.random.default_rng(0).normal(0, 0.1, 70 * 16000)
    soundfile.write(path := tmp_path / f"long.{suffix}", samples, 16000)
    parts = [Part(start / 7, start / 7 + 2.5) for start in range(450, 0, -14)] + [Part(69, 75)]
    passes, blocks, found = [], decoders.blocks, {}
    monkeypatch.setattr(decoders, "blocks", lambda *inputs: passes.append(inputs) or blocks(*inputs))

    def measure(audio, part, longest):
        measured = examine(audio, 16000, part, longest)
        found[part] = load_audio(audio, 16000, part)
        return measured

    rows = [Row(path, 1, str(path), "a", part=part) for part in parts]
    corpus = index_corpus("", rows, Framing(16000, 400, 160), measure, lambda *_: None)
    assert len(passes) == 1 and len(corpus) == len(parts) - 1 and "ends before" in corpus.skipped[0].reason
    for part in parts[:-1:8]:
        np.testing.assert_allclose(found[part], load_audio(str(path), 16000, part), atol=1e-4)


def transcript_of(audio, words):
    timed = [Word(word, 1 + place / 4, 1.2 + place / 4, 0.5) for place, word in enumerate(words)]
    return Transcript(str(audio), seconds=60, utterances=[Utterance(0.5, timed[-1].end + 0.5, timed)])


def test_what_we_write_opens_in_other_readers_with_its_text_intact(talk, tmp_path):
    transcript, text = transcript_of(talk, TRICKY), " ".join(TRICKY)
    tiers = ElementTree.fromstring(elan.written(transcript, tmp_path / "out"))
    assert tiers.findtext("TIER[@TIER_ID='transcript']//ANNOTATION_VALUE") == text
    assert tiers.find("HEADER/MEDIA_DESCRIPTOR").get("RELATIVE_MEDIA_URL") == "../talk.wav"
    (path := tmp_path / "out.TextGrid").write_text(praat.written(transcript, tmp_path))
    assert [label for *_, label in pympi.TextGrid(str(path)).get_tier("words").get_intervals() if label] == TRICKY
    for name, write in (("out.srt", subtitles.as_srt), ("out.vtt", subtitles.as_vtt)):
        (tmp_path / name).write_text(write(transcript_of(talk, TRICKY[:1] + TRICKY[2:5]), tmp_path))
        with av.open(str(tmp_path / name)) as media:  # FFmpeg turns markup into its own, in braces
            (packet,) = filter(lambda packet: packet.size, media.demux())
            shown = tidy(packet.decode()[0].ass.decode().split(",", 8)[-1]).replace("\\{{}", "{").replace("\\{", "{")
            assert shown.startswith('<b>"it\'s"</b> --> {') and "an8" in shown and packet.pts == 800


@pytest.mark.slow
def test_praat_itself_opens_our_textgrid(talk, tmp_path):
    (tmp_path / "out.TextGrid").write_text(praat.written(transcript_of(talk, [*TRICKY, "ŋɔ́"]), tmp_path))
    (script := tmp_path / "read.praat").write_text(
        'Read from file: "out.TextGrid"\ntext$ = Get label of interval: 1, 2\nwriteInfoLine: text$\n'
    )
    output = subprocess.check_output([program_named("praat_nogui"), "--no-pref-files", "--utf8", "--run", script])
    assert output.decode().strip() == " ".join([*TRICKY, "ŋɔ́"])


@given(st.lists(st.sampled_from([*TRICKY[:1], *TRICKY[2:5], "1", "word", "ŋɔ́"]), min_size=1, max_size=80))
def test_every_word_that_we_write_is_read_back_in_cues_of_a_usual_size(talk, words):
    for name, write in (("talk.srt", subtitles.as_srt), ("talk.vtt", subtitles.as_vtt)):
        talk.with_name(name).write_text(write(transcript_of(talk, words), talk.parent))
        rows = rows_of(talk.with_name(name))
        assert " ".join(text for _, _, text, _ in rows) == " ".join(words)
        assert all(len(text) <= 84 and 0 < end - start <= 7.001 for start, end, text, _ in rows)
