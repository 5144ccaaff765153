"""Wide & deep in plain PyTorch, with sparse embeddings.

Settings: one table holds the wide weights and the embeddings, under Adagrad at 0.02, which is faster than
SparseAdam and learns no less. The dense layers take fused Adam at 0.002.
"""

from itertools import pairwise

import torch
from torch import nn

from benchmarks.data import CATEGORICALS, COUNTS
from benchmarks.peers import prepared, torch_loop
from benchmarks.peers.protocol import EMBEDDING_DIM, HIDDEN, Trial, arguments


class WideDeep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.table = torch_loop.table(prepared.TABLE_ROWS, 1 + EMBEDDING_DIM, deviation=0.01)
        widths = [len(CATEGORICALS) * EMBEDDING_DIM + len(COUNTS), *HIDDEN]
        hidden = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU(inplace=True))]
        self.dense = nn.ModuleDict(
            {"wide": nn.Linear(len(COUNTS), 1), "deep": nn.Sequential(*hidden, nn.Linear(widths[-1], 1))}
        )

    def forward(self, ids: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        weights, embeddings = self.table(ids).split([1, EMBEDDING_DIM], dim=2)
        deep = self.dense.deep(torch.cat([embeddings.flatten(1), counts], dim=1))
        return (weights.sum(1) + self.dense.wide(counts) + deep).squeeze(1)


def main() -> None:
    options = arguments(__doc__, learning_rate=0.02).parse_args()
    trial = Trial(options, prepared.clicks)
    torch.manual_seed(0)
    model = WideDeep().to(torch_loop.DEVICE)
    optimizers = [
        torch.optim.Adagrad(model.table.parameters(), options.learning_rate),
        torch.optim.Adam(model.dense.parameters(), 0.002, fused=True),
    ]
    torch_loop.run(trial, model, optimizers, options)


if __name__ == "__main__":
    main()
