"""The DeepSpeech model in PyTorch, as a peer. It runs in an environment of its own.

It is handed our features and batches, already padded and in memory, and writes no checkpoint.
With torch.distributed's variables set, it is one rank of DistributedDataParallel on gloo.
Usage: pytorch_deepspeech.py BATCHES.npz N_HIDDEN CLASSES
"""

import os
import sys

import numpy as np
import torch
from torch import nn

CONTEXT, CEPSTRA = 9, 26


def clipped(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.Hardtanh(0, 20, inplace=True), nn.Dropout(0.05))


class DeepSpeech(nn.Module):
    def __init__(self, width, classes):
        super().__init__()
        inputs = (2 * CONTEXT + 1) * CEPSTRA
        self.before = nn.Sequential(clipped(inputs, width), clipped(width, width), clipped(width, width))
        self.lstm = nn.LSTM(width, width)
        self.after = nn.Sequential(clipped(width, width), nn.Linear(width, classes))

    def forward(self, features):
        padded = nn.functional.pad(features, (0, 0, 0, 0, CONTEXT, CONTEXT))
        windows = padded.unfold(0, 2 * CONTEXT + 1, 1).transpose(2, 3).flatten(2)
        return self.after(self.lstm(self.before(windows))[0])


def read_epochs(path):
    epochs = {}
    with np.load(path) as stored:
        for name in stored.files:
            epoch, batch, _ = name.split("/")
            epochs.setdefault(epoch, {}).setdefault(batch, []).append(torch.from_numpy(stored[name]))
    return [list(batches.values()) for batches in epochs.values()]


def main(path, width, classes):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as TensorFlow does
    model = DeepSpeech(width, classes)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        # Small buckets let it send the last layers' gradients while it computes the first's.
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1, gradient_as_bucket_view=True)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for batches in read_epochs(path):
        for features, lengths, labels in batches[rank::ranks]:
            scores = model(features).log_softmax(2)
            loss = nn.functional.ctc_loss(
                scores, labels.clamp(min=0), lengths, (labels >= 0).sum(1), blank=classes - 1, reduction="sum"
            )
            optimiser.zero_grad()
            (loss / len(lengths)).backward()
            optimiser.step()
        if rank == 0:
            print("Finished an epoch", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
