"""The Deep Interest Network in plain PyTorch, with sparse embeddings.

With t the target's item‖category and h_j the history's: [t, h_j, t − h_j, t·h_j] → 40, sigmoid → 1, and
a masked softmax over j. Then [user, mean h, attended h, t] → 200 → Dice → 80 → Dice → 1.

Settings: SparseAdam for the tables and fused Adam for the rest, both at 0.01. Histories are padded to 50.
"""

import torch
from torch import nn

from benchmarks.data import CATEGORIES, ITEMS, USERS
from benchmarks.peers import prepared, torch_loop
from benchmarks.peers.protocol import Trial, arguments

WIDTH = 18


class Dice(nn.Module):
    def __init__(self, units: int) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(units, eps=1e-8, affine=False)
        self.slope = nn.Parameter(torch.full([units], 0.2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.lerp(self.slope * x, x, self.standardise(x).sigmoid())


class Din(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"user": USERS, "item": ITEMS, "category": CATEGORIES}
        self.tables = nn.ModuleDict(
            {name: torch_loop.table(rows, WIDTH, deviation=0.05) for name, rows in sizes.items()}
        )
        attention = nn.Sequential(nn.Linear(8 * WIDTH, 40), nn.Sigmoid(), nn.Linear(40, 1))
        head = nn.Sequential(nn.Linear(7 * WIDTH, 200), Dice(200), nn.Linear(200, 80), Dice(80), nn.Linear(80, 1))
        self.dense = nn.ModuleDict({"attention": attention, "head": head})

    def forward(
        self,
        user: torch.Tensor,
        item: torch.Tensor,
        category: torch.Tensor,
        item_history: torch.Tensor,
        category_history: torch.Tensor,
        length: torch.Tensor,
    ) -> torch.Tensor:
        target, history = self._embed(item, category), self._embed(item_history, category_history)
        present = torch.arange(history.shape[1], device=length.device) < length[:, None]
        query = target[:, None].expand_as(history)
        scores = self.dense.attention(torch.cat([query, history, query - history, query * history], dim=2))
        attention = scores.squeeze(2).masked_fill(~present, -torch.inf).softmax(1)
        pooled = torch.stack([present / length[:, None], attention], dim=1) @ history
        return self.dense.head(torch.cat([self.tables.user(user), pooled.flatten(1), target], dim=1)).squeeze(1)

    def _embed(self, item: torch.Tensor, category: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.tables.item(item), self.tables.category(category)], dim=-1)


def main() -> None:
    options = arguments(__doc__, learning_rate=0.01).parse_args()
    trial = Trial(options, prepared.histories)
    torch.manual_seed(0)
    model = Din().to(torch_loop.DEVICE)
    optimizers = [
        torch.optim.SparseAdam(model.tables.parameters(), options.learning_rate),
        torch.optim.Adam(model.dense.parameters(), options.learning_rate, fused=True),
    ]
    torch_loop.run(trial, model, optimizers, options)


if __name__ == "__main__":
    main()
