"""The training loop of the PyTorch peers. With torch.distributed's variables set, it is one rank of DDP on gloo."""

import os

import numpy as np
import torch
from torch import nn


def read_epochs(path):
    epochs = {}
    with np.load(path) as stored:
        for name in stored.files:
            epoch, batch, _ = name.split("/")
            epochs.setdefault(epoch, {}).setdefault(batch, []).append(torch.from_numpy(stored[name]))
    return [list(batches.values()) for batches in epochs.values()]


def train(model, path, stride=1, bucket_megabytes=1):
    """The model takes features and their lengths, and gives a frame of logits for each `stride` of them."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as TensorFlow does
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        # Small buckets let it send the last layers' gradients while it computes the first's.
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_megabytes, gradient_as_bucket_view=True)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    for batches in read_epochs(path):
        for features, lengths, labels in batches[rank : len(batches) // ranks * ranks : ranks]:
            scores, frames = model(features, lengths).log_softmax(2), (lengths + stride - 1) // stride
            loss = nn.functional.ctc_loss(
                scores, labels.clamp(min=0), frames, (labels >= 0).sum(1), blank=scores.shape[2] - 1, reduction="sum"
            )
            optimiser.zero_grad()
            (loss / len(lengths)).backward()
            optimiser.step()
        if rank == 0:
            print("Finished an epoch", flush=True)
