"""The training loop of the plain PyTorch peers."""

import argparse
from collections.abc import Sequence

import torch
from torch import nn

from benchmarks.peers.prepared import Batch
from benchmarks.peers.protocol import WARM_UP_STEPS, Trial

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def table(rows: int, width: int, deviation: float) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.empty(rows, width).normal_(std=deviation), freeze=False, sparse=True)


def run(
    trial: Trial, model: nn.Module, optimizers: Sequence[torch.optim.Optimizer], options: argparse.Namespace
) -> None:
    """Trains a model that maps a batch's columns, as keywords, to logits. Then scores it and reports."""
    forward = torch.compile(model, dynamic=False) if options.compile else model
    for step, batch in enumerate(trial.records.batches("train", options.max_steps)):
        if step == WARM_UP_STEPS:
            _wait_for_device()
            trial.start(WARM_UP_STEPS)
        inputs, labels = _tensors(batch)
        model.zero_grad()
        is_full = len(labels) == trial.records.batch_size  # a short last batch would be compiled for, within the timing
        nn.functional.binary_cross_entropy_with_logits((forward if is_full else model)(**inputs), labels).backward()
        for optimizer in optimizers:
            optimizer.step()
    _wait_for_device()
    trial.stop()

    model.eval()
    with torch.inference_mode():
        logits = [model(**_tensors(batch)[0]) for batch in trial.records.batches(options.split)]
    trial.report(torch.cat(logits).cpu().numpy())


def _tensors(batch: Batch) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    tensors = {name: torch.from_numpy(column).to(DEVICE) for name, column in batch.items()}
    labels = tensors.pop("label")
    return tensors, labels


def _wait_for_device() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
