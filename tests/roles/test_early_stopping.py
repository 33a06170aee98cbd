import pytest

from ps_trainer.artifacts.state import Epoch
from ps_trainer.config.settings import Settings
from ps_trainer.roles.early_stopping import has_stalled


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([], False),
        ([5, 6], False),
        ([5, 6, 7], True),
        ([5, 6, 4, 7], False),
        ([5, 4.95, 4.91], True),
        ([5, None, 6], True),
    ],
)
def test_it_waits_es_epochs_for_a_fall_of_es_min_delta(losses, expected):
    history = [Epoch(epoch=1, train_loss=1, dev={"loss": loss}, dev_digest="d") for loss in losses]
    assert has_stalled(Settings(early_stop=True, es_epochs=2, es_min_delta=0.1), history) is expected
    assert not has_stalled(Settings(es_epochs=2), history)
