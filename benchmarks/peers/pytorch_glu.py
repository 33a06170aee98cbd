"""The glu model in PyTorch's DistributedDataParallel, as a peer. It is handed our batches, as pytorch_deepspeech.py is.

Its optimiser is fused Adam, which takes less time for a step than Muon.
Usage: pytorch_glu.py BATCHES.npz N_HIDDEN CLASSES N_LAYERS
"""

import os
import sys

import torch
from pytorch_deepspeech import read_epochs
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


def main(path, width, classes, blocks):
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as TensorFlow does
    torch.distributed.init_process_group("gloo")
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    # Small buckets let it send the last layers' gradients while it computes the first's.
    model = nn.parallel.DistributedDataParallel(
        Glu(width, classes, blocks), bucket_cap_mb=0.25, gradient_as_bucket_view=True
    )
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for batches in read_epochs(path):
        for features, lengths, labels in batches[rank : len(batches) // ranks * ranks : ranks]:
            scores, frames = model(features, lengths).log_softmax(2), (lengths + STRIDE - 1) // STRIDE
            loss = nn.functional.ctc_loss(
                scores, labels.clamp(min=0), frames, (labels >= 0).sum(1), blank=classes - 1, reduction="sum"
            )
            optimiser.zero_grad()
            (loss / len(lengths)).backward()
            optimiser.step()
        if rank == 0:
            print("Finished an epoch", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]))
