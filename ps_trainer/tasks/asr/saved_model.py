"""The exported recogniser: raw audio in, text out, with stock TensorFlow operations alone."""

import tempfile
from pathlib import Path

import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.errors import BadInput
from ps_trainer.tasks.asr.ctc import greedy_texts
from ps_trainer.tasks.asr.models import AcousticModel
from ps_trainer.tasks.base import Mode


def save_recogniser(model: AcousticModel, weights: Arrays, alphabet: Alphabet, framing: Framing, folder: Path) -> None:
    module = tf.Module()
    module.weights = {name: tf.Variable(value, trainable=False) for name, value in weights.items()}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, name="audio")], autograph=False)
    def transcribe(audio: tf.Tensor) -> dict[str, tf.Tensor]:
        features = model.frontend(audio, framing)[:, None]
        lengths = tf.shape(features)[:1]
        values = {name: variable.read_value() for name, variable in module.weights.items()}
        logits = model.logits(values, features, lengths, Mode())
        return {"text": greedy_texts(logits, lengths, alphabet.labels)[0], "logits": logits[:, 0]}

    @tf.function(input_signature=[], autograph=False)
    def metadata() -> dict[str, tf.Tensor]:
        return {"alphabet": tf.constant(alphabet.labels), "sample_rate": tf.constant(framing.sample_rate)}

    module.transcribe, module.metadata = transcribe, metadata
    with tempfile.TemporaryDirectory() as scratch:
        alphabet_file = Path(scratch, "alphabet.txt")
        alphabet_file.write_text(alphabet.as_file(), encoding="utf-8")
        module.alphabet_file = tf.saved_model.Asset(str(alphabet_file))
        try:
            tf.saved_model.save(module, str(folder), signatures={"serving_default": transcribe, "metadata": metadata})
        except tf.errors.OpError as error:
            raise OSError(error.message.strip().splitlines()[-1]) from None


class Recogniser:
    def __init__(self, folder: Path) -> None:
        try:
            # TensorFlow reads a path as a pattern, and would not find one with brackets in it.
            with tempfile.TemporaryDirectory() as scratch:
                link = Path(scratch, "export")
                link.symlink_to(folder.absolute())
                self._model = tf.saved_model.load(str(link))
        except tf.errors.ResourceExhaustedError:
            raise
        except Exception as error:  # each damaged part has an error of its own
            raise BadInput(f"The SavedModel in {folder} is damaged or incomplete. Copy or export it again.") from error
        self.sample_rate = int(self._model.metadata()["sample_rate"])

    def transcribe_file(self, path: str) -> str:
        text: bytes = self._model.transcribe(load_audio(path, self.sample_rate))["text"].numpy()
        return text.decode()
