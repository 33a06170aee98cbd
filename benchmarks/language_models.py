"""The perplexity of `lm build`'s models beside that of KenLM's lmplz, on the dev text of Mboshi and AN4."""

import argparse
import subprocess
from functools import partial
from pathlib import Path

import harness
import kenlm

from ps_trainer.data.manifest import read_manifests

# The corpus, the most training sentences, the unit and the order.
CASES = [
    ("mboshi", None, "word", 3),
    ("mboshi", None, "word", 5),
    ("mboshi", None, "character", 6),
    ("mboshi", 300, "word", 3),
    ("mboshi", 300, "word", 5),
    ("an4", None, "word", 3),
    ("an4", 300, "word", 3),
]


def sentences(corpus: str, split: str) -> list[str]:
    return [row.text for row in read_manifests([harness.corpus(corpus) / f"{split}.csv"])]


def tokens(text: str, unit: str) -> str:
    return text if unit == "word" else " ".join("<space>" if each == " " else each for each in text)


def perplexity(path: Path, lines: list[str]) -> float:
    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    model = kenlm.Model(str(path), config)
    return 10 ** (-sum(map(model.score, lines)) / sum(len(line.split()) + 1 for line in lines))


def measure(corpus: str, most: int | None, unit: str, order: int, folder: Path) -> list[float]:
    """Ours, lmplz's, and 1 if lmplz needed --discount_fallback."""
    train, dev = sentences(corpus, "train")[:most], [tokens(text, unit) for text in sentences(corpus, "dev")]
    (text := folder / "text.txt").write_text("\n".join(train))
    flags = [f"--lm_unit={unit}", f"--order={order}", f"--output={folder}/ours.arpa"]
    harness.run([*harness.PROGRAM, "lm", "build", text, *flags])
    (tokenised := folder / "tokens").write_text("".join(f"{tokens(text, unit)}\n" for text in train))
    peer = [lmplz, f"--order={order}", "--memory=200M", f"--text={tokenised}", f"--arpa={folder}/peer.arpa"]
    if refused := subprocess.run(peer, capture_output=True).returncode != 0:
        harness.run([*peer, "--discount_fallback"])
    return [perplexity(folder / "ours.arpa", dev), perplexity(folder / "peer.arpa", dev), refused]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lmplz", required=True, help="the path of that program")
lmplz = parser.parse_args().lmplz
rows = []
for case in CASES:
    ours, peers, refused = harness.stored("-".join(map(str, case)), partial(measure, *case))
    rows.append([*case, f"{ours:.3f}", f"{peers:.3f}", f"{ours / peers - 1:+.3%}", "yes" if refused else ""])
harness.print_table(["corpus", "sentences", "unit", "order", "ours", "lmplz", "difference", "lmplz refused"], rows)
