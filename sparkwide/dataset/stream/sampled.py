"""Puts sampled items in front of each batch, as the rivals of every event's own item in a sampled softmax."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkwide.dataset.batch import Block, Ragged
from sparkwide.dataset.catalogue import FOLDER, CatalogueManifest, encoded_items, read_items, training_cut
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.chunks import Chunk


@dataclass(frozen=True)
class SampledStream(Stream):
    """Half of the draws are uniform, and half follow the items' popularity.

    The draws depend only on the seed, the epoch and the step, so all replicas have the same. An item with no training
    event is never drawn, or the model would learn that new items are never taken.
    """

    items: int = 1024

    def chunks(self, steps: range, shuffle: tuple[int, int] | None = None) -> Generator[Chunk, None, None]:
        with closing(super().chunks(steps, shuffle)) as chunks:
            yield from (self._with_items(chunk, shuffle or ()) for chunk in chunks)

    @cached_property
    def _catalogue(self) -> tuple[Block, np.ndarray, np.ndarray]:
        """The encoded items, each one's chance to be drawn, and the running sum of those chances."""
        manifest, items = CatalogueManifest.find(self.encoded.root / FOLDER), read_items(self.encoded.root)
        assert manifest
        counts = manifest.counts(items, training_cut(self.encoded))[:, -1]
        chances = (counts / counts.sum() + (counts > 0) / np.count_nonzero(counts)) / 2
        return Block.of(self.encoded.encoder, encoded_items(self.encoded, items)), chances, chances.cumsum()

    def _with_items(self, chunk: Chunk, seed: tuple[int, ...]) -> Chunk:
        (block, chances, ends), batches, encoder = self._catalogue, chunk.batches, self.encoded.encoder
        (steps, size), count = batches.ids.shape[:2], min(self.items, 4 * len(chances))
        draws = np.array([np.random.default_rng([*seed, chunk.steps.start + n]).random(count) for n in range(steps)])
        drawn = ends.searchsorted(draws * ends[-1], "right")
        own_rows = len(block) + np.arange(steps * size).reshape(steps, size)

        def joined(items: np.ndarray | Ragged, events: np.ndarray | Ragged) -> np.ndarray | Ragged:
            if not isinstance(items, Ragged):
                return np.concatenate([items[drawn], events], axis=1)
            assert isinstance(events, Ragged)
            first = Ragged.gather([items], drawn.ravel(), items.items.dtype)  # The whole catalogue is not copied.
            rows = np.hstack([np.arange(drawn.size).reshape(drawn.shape), own_rows - len(block) + drawn.size])
            return Ragged.gather([first, events], rows.ravel(), items.items.dtype)

        both = block.rows.map(joined, batches)
        return chunk._replace(
            batches=both._replace(
                labels=batches.labels,
                weights=batches.weights,
                sampled=np.log(count * chances[drawn]).astype(np.float32),
                sampled_items=both.ids[..., encoder.scalars.index(encoder.item_feature)],
            )
        )
