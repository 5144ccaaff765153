"""Works out from a job which tables its model needs, and refuses a model that its features cannot feed."""

import math
from collections.abc import Iterable, Sequence

from sparkwide.config import Job, Optimizer
from sparkwide.config.features import MAX_TABLE_ROWS
from sparkwide.encodings.continuing import predecessors
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import blocks_of
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.models.bundle import BundleManifest
from sparkwide.models.inputs import Names
from sparkwide.models.layout import WIDE, Layout, Space, TableSpec
from sparkwide.models.networks import network_of
from sparkwide.models.networks.network import Network
from sparkwide.models.optimizers import optimizer_of


def lay_out(job: Job, encoder: Encoder, parent: BundleManifest | None = None) -> Layout:
    """Returns the layout of the job's model.

    In a warm start, whatever shapes the layers stays as it was in the `parent`, as far as the features allow.
    """
    model, network, blocks = job.model, network_of(job.model), blocks_of(job, encoder)
    inputs = [f for f in encoder.features if f.FEEDS_NETWORK]
    wide = [f for f in inputs if blocks[f.name].use in (("wide", "both") if network.WIDE else ("wide",))]
    deep = [f for f in inputs if blocks[f.name].use != "wide" and network.DEEP]
    if not (deep if network.DEEP else wide):
        raise JobError(f'No feature reaches the model of type "{model.type}". Change `use` or model.type.')
    if unused := [f.name for f in inputs if blocks[f.name].pretrained and f not in deep]:
        raise JobError(f"{unused[0]!r} has pretrained vectors, but no embeddings. Change `use` or model.type.")
    wide_units = (parent.layout.wide_units if parent and wide else ()) or _wide_units(job, encoder, wide)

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
    pooling = {f.name: blocks[f.name].pooling or ("mean" if f.name in attended else network.POOLING) for f in bags}
    concatenated = [f for f in bags if pooling[f.name] == "concat"]
    layout = Layout(
        spaces=tuple(spaces),
        tables=tuple(tables),
        wide_numbers=tuple(f.name for f in wide if not f.has_ids),
        deep_numbers=tuple(f.name for f in deep if not f.has_ids),
        wide_units=wide_units,
        embeddings=tuple(embeddings),
        pooling=pooling,
        fields={f.name: f.max_length or f.width for f in concatenated},
        histories=histories,
    )
    return _continued(layout, encoder, parent, network) if parent else layout


def _continued(layout: Layout, encoder: Encoder, parent: BundleManifest, network: Network) -> Layout:
    earlier, before = parent.layout, predecessors(encoder, parent.encoder)
    renamed = {was.name: name for name, was in before.items()}

    def carried(groups: Iterable[Names]) -> list[Names]:
        return [tuple(renamed[name] for name in names if name in renamed) for names in groups]

    fields = {renamed[name]: count for name, count in earlier.fields.items() if name in renamed}
    layout = layout.changed(
        fields={name: max(count, fields.get(name, 1)) for name, count in layout.fields.items()},
        histories=_joined(carried(earlier.histories), layout.histories),
    )
    if network.NAMES_INPUTS:
        return layout
    # Nothing says which of such a network's weights read which input, so its inputs stay exactly as they were.
    scalings = {f.name: f.each_scaling for f in parent.encoder.dense if f.name in earlier.deep_numbers}
    return layout.changed(embeddings=earlier.embeddings, kept_scalings=scalings | earlier.kept_scalings)


def _joined(earlier: Sequence[Names], today: Sequence[Names]) -> list[Names]:
    """Returns the earlier histories with today's new bags, each of which joins any known bags of the same events."""
    histories, known = list(earlier), {name for names in earlier for name in names}
    for names in today:
        new = tuple(name for name in names if name not in known)
        if places := [place for place, bags in enumerate(earlier) if set(bags) & set(names)]:
            histories[places[0]] += new
        else:
            histories.append(new)
    return histories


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
