"""Every shipped recipe, with its model at full size, for a few steps on a small corpus in its layout."""

from pathlib import Path

import pytest
import soundfile
import yaml

from ps_trainer.config.settings import DataSettings, SchemeSettings
from ps_trainer.data.audio import load_audio
from ps_trainer.data.manifest import read_manifests
from tests.processes import events, summary
from tests.tasks.pretrained import models

RECIPES = Path(__file__).parents[1] / "cluster_configs/recipes"
CLIPS, SPEAKERS = 6, 2


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    else:
        soundfile.write(path, content, 16000)


def deepspeech(folder, clips):
    for number, (_, samples, _) in enumerate(clips):
        write(folder / f"{number}.wav", samples)
    rows = "".join(f"{number}.wav,{text},{speaker}\n" for number, (speaker, _, text) in enumerate(clips))
    write(folder / "all.csv", f"wav_filename,transcript,speaker\n{rows}")
    return folder / "all.csv"


def common_voice(folder, clips):
    for number, (_, samples, _) in enumerate(clips):
        write(folder / f"clips/{number}.mp3", samples)
    rows = "".join(
        f"{speaker}\t{number}.mp3\t{text.capitalize()}!\n" for number, (speaker, _, text) in enumerate(clips)
    )
    for split in ("train", "dev"):
        write(folder / f"{split}.tsv", f"client_id\tpath\tsentence\n{rows}")
    return folder


def librispeech(folder, clips):
    for number, (speaker, samples, text) in enumerate(clips):
        write(folder / f"{speaker}/{number}/{speaker}-{number}-0000.flac", samples)
        write(folder / f"{speaker}/{number}/{speaker}-{number}.trans.txt", f"{speaker}-{number}-0000 {text.upper()}\n")
    return folder


def thchs30(folder, clips):
    for number, (speaker, samples, _) in enumerate(clips):
        name = f"A{speaker}_{number}.wav"
        write(folder / f"data/{name}.trn", "绿 是 阳春\nlv4 shi4 yang2 chun1\nl v4 sh ix4 ii iang2 ch un1\n")
        for split in ("train", "dev"):
            write(folder / split / name, samples)
            write(folder / split / f"{name}.trn", f"../data/{name}.trn\n")
    return folder


def voxceleb(folder, clips):
    for number, (speaker, samples, _) in enumerate(clips):
        write(folder / f"wav/id1000{speaker}/video/{number:05}.wav", samples)
    return folder


LAYOUTS = {"common-voice": common_voice, "librispeech": librispeech, "thchs30": thchs30, "voxceleb": voxceleb}
NAMES = sorted(path.stem for path in RECIPES.glob("*.yaml"))


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_leaves_the_data_and_the_scheme_to_its_user(name):
    text = (RECIPES / f"{name}.yaml").read_text()
    paths = [field for field in DataSettings.model_fields if field.endswith(("_files", "_trials", "_path", "_dir"))]
    assert not yaml.safe_load(text).keys() & {*paths, *SchemeSettings.model_fields}
    assert ("Not trained to the end" in text) == (name in LAYOUTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_trains(processes, speech, tmp_path, name):
    rows = read_manifests([speech / "train.csv"])[:CLIPS]
    clips = [(number % SPEAKERS, load_audio(row.audio, 16000), row.text) for number, row in enumerate(rows)]
    corpus = LAYOUTS.get(name, deepspeech)(tmp_path / "corpus", clips)
    later = [(speaker, samples[160:], text) for speaker, samples, text in clips]  # or they would not be trained on
    dev = LAYOUTS.get(name, deepspeech)(tmp_path / "later", later)
    few = ["--epochs=3", "--validation_step=1", "--utterances_per_speaker=3", "--max_to_keep=1", "--precision=float32"]
    files = [f"--train_files={corpus}", f"--dev_files={dev}", "--checkpoint_dir=run"]
    if name == "finetune":
        files.append(f"--pretrained={models.save(tmp_path / 'model', 'base')}")
    processes.run("train", f"--config={RECIPES / name}.yaml", *files, *few, "--learning_rate=0.0001")
    result = summary(tmp_path / "run")
    assert (result["samples"], result["discarded_steps"], result["skipped"]) == (3 * CLIPS, 0, [])
    first, *_, last = (event["dev"]["loss"] for event in events(tmp_path / "run", "epoch_end"))
    assert last < first and result["dev"]["samples"] == CLIPS
