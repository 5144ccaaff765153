"""Works out from a job which tables its model needs, and refuses a model that its features cannot feed."""

import math
from collections.abc import Sequence

from sparkwide.config import Job, Optimizer
from sparkwide.config.features import MAX_TABLE_ROWS
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import blocks_of
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.models.layout import WIDE, Layout, Space, TableSpec
from sparkwide.models.networks import network_of
from sparkwide.models.optimizers import optimizer_of


def lay_out(job: Job, encoder: Encoder, earlier: Layout | None = None) -> Layout:
    """Returns the layout of the job's model.

    In a warm start, whatever shapes the layers stays as it was in the `earlier` layout.
    """
    model, network, blocks = job.model, network_of(job.model), blocks_of(job, encoder)
    inputs = [f for f in encoder.features if f.FEEDS_NETWORK]
    wide = [f for f in inputs if blocks[f.name].use in (("wide", "both") if network.WIDE else ("wide",))]
    deep = [f for f in inputs if blocks[f.name].use != "wide" and network.DEEP]
    if not (deep if network.DEEP else wide):
        raise JobError(f'No feature reaches the model of type "{model.type}". Change `use` or model.type.')
    if unused := [f.name for f in inputs if blocks[f.name].pretrained and f not in deep]:
        raise JobError(f"{unused[0]!r} has pretrained vectors, but no embeddings. Change `use` or model.type.")
    wide_units = (earlier and earlier.wide_units) or _wide_units(job, encoder, wide)

    members: dict[tuple[str, int, Optimizer, bool, bool], list[FeatureSpec]] = {}
    for feature in wide:
        members.setdefault((WIDE, wide_units[0], job.optimizer.wide, False, False), []).append(feature)
    for feature in deep:
        owner = blocks[feature.owner]
        # A frozen table gets SGD, which has no slots to store.
        optimizer = Optimizer(type="sgd") if owner.frozen else owner.optimizer or job.optimizer.embeddings
        key = (
            "embeddings",
            owner.embedding_dim or model.embedding_dim,
            optimizer,
            owner.frozen,
            bool(owner.pretrained),
        )
        members.setdefault(key, []).append(feature)

    spaces: list[Space] = []
    tables: list[TableSpec] = []
    embeddings: list[tuple[str, ...]] = []
    for (kind, dim, optimizer, frozen, pretrained), features in members.items():
        if not (space := _space(features, shared=kind != WIDE)).offsets:
            continue
        if space not in spaces:
            spaces.append(space)
        tables.append(
            TableSpec(
                name=WIDE if kind == WIDE else f"{kind}{sum(not table.is_wide for table in tables)}",
                space=spaces.index(space),
                dim=dim * model.towers,
                optimizer=optimizer.model_dump(mode="json"),
                slots=tuple(optimizer_of(optimizer).slots),
                frozen=frozen,
                pretrained=pretrained,
            )
        )
        if kind != WIDE:
            embeddings += filter(None, [tuple(f.name for f in space.members(encoder.scalars))])
            embeddings += [(f.name,) for f in space.members(encoder.lists)]

    network.check({table.dim for table in tables if not table.is_wide})
    embedded = [encoder.by_name[name] for names in embeddings for name in names]
    bags, histories = [f for f in embedded if f.is_list], network.histories(embedded)
    attended = {name for names in histories for name in names}
    pooling = {f.name: blocks[f.name].pooling or ("mean" if f.name in attended else "sum") for f in bags}
    concatenated = [f for f in bags if pooling[f.name] == "concat"]
    kept_fields = earlier.fields if earlier else {}
    return Layout(
        spaces=tuple(spaces),
        tables=tuple(tables),
        wide_numbers=tuple(f.name for f in wide if not f.has_ids),
        deep_numbers=tuple(f.name for f in deep if not f.has_ids),
        wide_units=wide_units,
        embeddings=earlier.embeddings if earlier else tuple(embeddings),
        pooling=pooling,
        fields={f.name: f.max_length or max(f.width, kept_fields.get(f.name, 1)) for f in concatenated},
        histories=earlier.histories if earlier else histories,
    )


def _wide_units(job: Job, encoder: Encoder, wide: Sequence[FeatureSpec]) -> tuple[int, ...]:
    if not wide:
        return ()
    units = [sum(feature.inputs for feature in wide)]
    for _ in range(job.model.depth):
        units.append(max(1, math.floor(units[-1] ** job.model.reduction)))
    return (*units[1:], encoder.outputs)


def _space(features: Sequence[FeatureSpec], shared: bool) -> Space:
    """Lays the features' ids end to end. With `shared`, features that share ids get the same rows.

    The wide part shares no rows, because an item needs one weight as the candidate and another in a history.
    """
    starts: dict[str, int] = {}
    offsets, rows = {}, 0
    for feature in features:
        if feature.has_ids:
            holder = feature.owner if shared else feature.name
            if holder not in starts:
                starts[holder], rows = rows, rows + feature.size
            offsets[feature.name] = starts[holder]
    if rows > MAX_TABLE_ROWS:
        raise JobError(f"A table would have {rows:,} rows, and the limit is {MAX_TABLE_ROWS:,}. Lower buckets.")
    return Space(offsets=offsets, rows=rows)
