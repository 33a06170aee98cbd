"""The glu model in PyTorch's DistributedDataParallel, as a peer. It is handed our batches, as pytorch_deepspeech.py is.

Its optimiser is fused Adam, which takes less time for a step than Muon.
Usage: pytorch_glu.py BATCHES.npz N_HIDDEN CLASSES N_LAYERS
"""

import sys

import torch
from pytorch_training import train
from torch import nn

BANDS, HOP, KERNEL, STRIDE = 40, 4, 9, 2


def normalised(hidden):
    return nn.functional.rms_norm(hidden, hidden.shape[-1:], eps=1e-5)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.in_time = nn.Conv2d(width, width, (1, KERNEL), padding=(0, KERNEL // 2), groups=width, bias=False)
        self.gate = nn.Linear(width, width)
        self.value, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width, bias=False)

    def forward(self, hidden, inside):
        spread = self.in_time((normalised(hidden) * inside)[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        return hidden + self.out(self.gate(spread).relu() * self.value(spread))


class Glu(nn.Module):
    def __init__(self, width, classes, blocks):
        super().__init__()
        self.classes, self.patches = classes, nn.Linear((2 * HOP) ** 2, width // 4)
        self.input = nn.Linear((BANDS // HOP - 1) * (width // 4), width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(blocks))
        self.output = nn.Linear(width, classes * HOP // STRIDE)

    def forward(self, features, lengths):
        padded = nn.functional.pad(features.transpose(0, 1), (0, 0, HOP // 2, -len(features) % HOP + HOP // 2))
        patches = padded.unfold(1, 2 * HOP, HOP).unfold(2, 2 * HOP, HOP).flatten(3)
        hidden = self.input(self.patches(patches).relu().flatten(2))
        inside = (HOP * torch.arange(hidden.shape[1]) < lengths[:, None])[..., None].float()
        for block in self.blocks:
            hidden = block(hidden, inside)
        return self.output(normalised(hidden)).reshape(len(lengths), -1, self.classes).transpose(0, 1)


if __name__ == "__main__":
    train(Glu(*map(int, sys.argv[2:5])), sys.argv[1], STRIDE, bucket_megabytes=0.25)
