from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ps_trainer.telemetry.tensorboard import TensorBoard


def write(folder, start, losses, worst=()):
    board = TensorBoard(folder)
    board.start_at(start)
    for step, loss in enumerate(losses, start + 1):
        board.scalars(step, "dev", {"loss": loss, "samples": 5, "wer": None})
        board.samples(step, "dev", worst)
        board.flush()
    board.close()


def test_a_resumed_run_replaces_the_points_after_its_checkpoint(tmp_path):
    write(tmp_path / "new", 0, [9.0, 8.0, 7.0])
    # Files are read by name. Within one second and one process, the tenth would come before the ninth.
    next((tmp_path / "new").iterdir()).rename(tmp_path / "new/events.out.tfevents.0")
    write(tmp_path / "new", 1, [6.0], [{"audio": "*a*\udcff.wav", "reference": "中"}])
    board = EventAccumulator(str(tmp_path / "new")).Reload()
    assert board.Tags()["scalars"] == ["dev/loss"]
    assert [(point.step, point.value) for point in board.Scalars("dev/loss")] == [(1, 9.0), (2, 6.0)]
    text = board.Tensors("dev/worst")[0].tensor_proto.string_val[0].decode()
    assert text.startswith("      *a*\\udcff.wav") and "中" in text


def test_a_folder_that_cannot_be_written_gets_one_warning(tmp_path, capsys):
    (tmp_path / "file").touch()
    write(tmp_path / "file/board", 0, [9.0, 8.0])
    assert capsys.readouterr().err.count("TensorBoard will show no more") == 1
