"""The base of the schemes in which there is one model, which every step reads and updates."""

from collections.abc import Iterator

from ps_trainer.artifacts.state import Arrays
from ps_trainer.data.audio import Floats
from ps_trainer.engine.model_state import ModelState
from ps_trainer.engine.step import Stepper
from ps_trainer.engine.updates import UpdateRule


class SingleModel:
    epochs_at_once = 1

    def __init__(self, stepper: Stepper, rule: UpdateRule, model: ModelState) -> None:
        self._stepper, self._backend, self._buckets, self._model = stepper, stepper.backend, rule.buckets, model
        self.rule, self.moved_bytes = rule, 0
        self.weights_on = sorted({variable.device for variable in model.weights})

    def weights(self) -> Arrays:
        self.moved_bytes += 4 * self._stepper.parameters.trained_size
        return self._model.read_weights()

    def optimiser_state(self) -> Iterator[tuple[str, Floats]]:
        for name, array in self._model.read_optimiser():
            self.moved_bytes += array.nbytes if array.ndim else 0
            yield name, array
            del array  # before the next one is read

    def _count_pulls_and_pushes(self, steps: int) -> None:
        self.moved_bytes += steps * self._stepper.parameters.trained_size * (self._stepper.dtype.size + 4)
