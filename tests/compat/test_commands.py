"""A pair of commands from a DeepSpeech 0.1 user, with only the program's name changed."""

import json

import pytest

from ps_trainer.cli.main import main
from ps_trainer.cluster.ports import free_ports
from ps_trainer.data.manifest import read_manifests
from tests.corpora import write_manifest
from tests.processes import summary

FLAGS = """--train_files train.csv --dev_files dev.csv --test_files test.csv
  --train_batch_size 80 --dev_batch_size 80 --test_batch_size 40 --n_hidden {} --epoch {}
  --validation_step 1 --early_stop True --earlystop_nsteps 6 --estop_mean_thresh 0.1 --estop_std_thresh 0.1
  --dropout_rate 0.22 --learning_rate 0.00095 --report_count 100 --use_seq_length False
  --export_dir export/ --checkpoint_dir ckpt/ --decoder_library_path libctc_decoder_with_kenlm.so
  --alphabet_config_path alphabet.txt --lm_binary_path zh_lm.binary --lm_trie_path trie
  --ps_hosts localhost:{} --worker_hosts localhost:{} --task_index 0"""
ALPHABET = [chr(0x4E00 + number) for number in range(4000)]


@pytest.mark.parametrize(("width", "epochs"), [(16, 2), pytest.param(375, 200, marks=pytest.mark.slow)])
def test_the_pair_trains_tests_and_exports_on_chinese(processes, speech, tmp_path, capsys, width, epochs):
    for split in ("train", "dev", "test"):
        rows = read_manifests([speech / f"{split}.csv"])
        chinese = [" ".join(ALPHABET[sum(word.encode())] for word in row.text.split()) for row in rows]
        write_manifest(tmp_path / f"{split}.csv", zip((row.audio for row in rows), chinese, strict=True))
    (tmp_path / "alphabet.txt").write_text("\n".join([" ", *ALPHABET]), encoding="utf-8")
    entries = ["-9 <unk>", "-99 <s>", "-1 </s>", *(f"-3.6 {character}" for character in ALPHABET)]
    arpa = ["\\data\\", f"ngram 1={len(entries)}", "\\1-grams:", *entries, "\\end\\"]
    (tmp_path / "zh_lm.binary").write_text("\n".join(arpa), encoding="utf-8")

    flags = FLAGS.format(width, epochs, *free_ports(2)).split()
    ascii_locale = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    ps = processes.start("train", *flags, "--job_name", "ps")
    more = "--job_name worker --coord_host localhost --coord_port 2501"
    worker = processes.run("train", *flags, *more.split(), env=ascii_locale)
    ps.wait()

    assert worker.stderr.count("Note: ") == len(worker.stderr.splitlines()) == 5
    assert "Decoding by characters with zh_lm.binary" in worker.stdout
    assert {"output_graph.pb", "saved_model.pb", "language_model.arpa"} <= {
        path.name for path in tmp_path.glob("export/*")
    }
    words = [f"--checkpoint_dir={tmp_path}/ckpt", f"--test_files={tmp_path}/test.csv", f"--lm={tmp_path}/zh_lm.binary"]
    assert main(["evaluate", *words, "--json"]) == 0
    output = capsys.readouterr()
    scores = {name: value for name, value in json.loads(output.out).items() if name != "analysis"}
    assert scores == pytest.approx(summary(tmp_path / "ckpt")["test"]) and "as in the run" in output.err
