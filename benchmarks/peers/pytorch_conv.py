"""The conv model in PyTorch, as a peer. It is handed our batches, as pytorch_deepspeech.py is.

Usage: pytorch_conv.py BATCHES.npz N_HIDDEN CLASSES N_LAYERS KERNEL_SIZE FRAME_STRIDE DROPOUT_RATE
"""

import sys

import torch
from pytorch_training import train
from torch import nn

BANDS = 40


class Block(nn.Module):
    def __init__(self, width, kernel, dropout):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        # On channels-last data this is PyTorch's fastest depthwise convolution: no copy, and oneDNN's own layout.
        self.in_time = nn.Conv2d(width, width, (1, kernel), padding=(0, kernel // 2), groups=width, bias=False)
        self.rest = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout), nn.Linear(width, width))

    def forward(self, hidden, inside):
        spread = self.in_time((self.norm(hidden) * inside)[:, None].permute(0, 3, 1, 2))
        return hidden + self.rest(spread.permute(0, 2, 3, 1).squeeze(1))


class Conv(nn.Module):
    def __init__(self, width, classes, blocks, kernel, stride, dropout):
        super().__init__()
        self.stride, self.input = stride, nn.Linear(3 * stride * BANDS, width)
        self.blocks = nn.ModuleList(Block(width, kernel, dropout) for _ in range(blocks))
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, features, lengths):
        after = self.stride + -len(features) % self.stride
        padded = nn.functional.pad(features.transpose(0, 1), (0, 0, self.stride, after))
        hidden = self.input(padded.flatten(1).unfold(1, 3 * self.stride * BANDS, self.stride * BANDS))
        inside = (self.stride * torch.arange(hidden.shape[1]) < lengths[:, None])[..., None].float()
        for block in self.blocks:
            hidden = block(hidden, inside)
        return self.output(hidden).transpose(0, 1)


if __name__ == "__main__":
    conv = Conv(*map(int, sys.argv[2:7]), float(sys.argv[7]))
    train(conv, sys.argv[1], conv.stride)
