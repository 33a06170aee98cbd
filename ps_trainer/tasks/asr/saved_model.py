"""The exported recogniser: raw audio in, text out, with stock TensorFlow operations alone."""

import tempfile
import unicodedata
from pathlib import Path

import tensorflow as tf

from ps_trainer.artifacts.state import Arrays
from ps_trainer.config.settings import DecoderSettings
from ps_trainer.data.alphabet import Alphabet
from ps_trainer.data.audio import Framing, load_audio
from ps_trainer.errors import BadInput
from ps_trainer.tasks.asr import tflite
from ps_trainer.tasks.asr.ctc import greedy_texts
from ps_trainer.tasks.asr.decoding import Decoding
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


def save_tflite(model: AcousticModel, weights: Arrays, framing: Framing, path: Path) -> None:
    def logits(audio: tf.Tensor) -> dict[str, tf.Tensor]:
        features = model.frontend(audio, framing)[:, None]
        values = {name: tf.constant(value) for name, value in weights.items()}
        return {"logits": model.logits(values, features, tf.shape(features)[:1], Mode())[:, 0]}

    tflite.write(tflite.convert(logits, {"audio": tf.TensorSpec([None], name="audio")}), path)


class Recogniser:
    def __init__(self, folder: Path, settings: DecoderSettings) -> None:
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
        metadata = self._model.metadata()
        self.sample_rate = int(metadata["sample_rate"])
        labels = [label.decode() for label in metadata["alphabet"].numpy()]
        self._decoding = Decoding(path, labels, settings, None) if (path := settings.lm_binary_path) else None

    def transcribe_file(self, path: str) -> str:
        outputs = self._model.transcribe(load_audio(path, self.sample_rate))
        if self._decoding:
            return self._decoding.search.text(outputs["logits"].numpy())
        return unicodedata.normalize("NFC", outputs["text"].numpy().decode())

    def close(self) -> None:
        if self._decoding:
            self._decoding.close()
