"""The DeepSpeech model in PyTorch, as a peer. It runs in an environment of its own.

It is handed our features and batches, already padded and in memory, and writes no checkpoint.
With torch.distributed's variables set, it is one rank of DistributedDataParallel on gloo.
Usage: pytorch_deepspeech.py BATCHES.npz N_HIDDEN CLASSES
"""

import sys

from pytorch_training import train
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

    def forward(self, features, _lengths):
        padded = nn.functional.pad(features, (0, 0, 0, 0, CONTEXT, CONTEXT))
        windows = padded.unfold(0, 2 * CONTEXT + 1, 1).transpose(2, 3).flatten(2)
        return self.after(self.lstm(self.before(windows))[0])


if __name__ == "__main__":
    train(DeepSpeech(int(sys.argv[2]), int(sys.argv[3])), sys.argv[1])
