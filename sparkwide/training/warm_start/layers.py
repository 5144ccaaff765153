"""Carries the layers' weights over, moving each row of a matrix to where its input column now stands."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError
from sparkwide.models.bundle import Bundle
from sparkwide.models.columns import Axes, Column, Columns
from sparkwide.models.model import DenseModel
from sparkwide.storage import arrays
from sparkwide.training.replica import Replica
from sparkwide.training.warm_start.blends import Blend, Blends

States = dict[str, np.ndarray]
"""Each parameter's weights, stacked with its optimizer's slots as [parts, ...]."""
Rows = dict[Column, np.ndarray]
"""The rows of a matrix as [parts, units], by the column that each reads."""


def carry_layers(replica: Replica, parent: Bundle, before: Mapping[str, FeatureSpec]) -> None:
    """Loads the parent's layers. `before` has the parent's feature for each feature that is not new."""
    job, model = replica.training.job, replica.model
    earlier = DenseModel(job.model, parent.encoder, parent.manifest.layout, job.seed, job.train.precision)
    stored = _stacked(arrays.read_named(parent.layers))
    shapes = {(name, tuple(variable.shape)) for name, (variable, _) in earlier.parameters.items()}
    if changed := sorted(shapes ^ {(name, state.shape[1:]) for name, state in stored.items()}):
        raise JobError(f"The layer {changed[0][0]} differs from init_from's. Undo that, or start cold.")

    states = _cold_states(replica)
    states |= {name: stored[name].copy() for name in (states.keys() & stored.keys()) - model.axes.keys()}
    _move_rows(model, states, earlier, stored, {name: was.name for name, was in before.items()})
    replica.load_layers({f"{name}:{index}": x for name, state in states.items() for index, x in enumerate(state)})

    settings = job.optimizer.model_dump(mode="json")
    for name, (_, part) in model.parameters.items():
        is_as_stored = name in stored and np.array_equal(states[name], stored[name])
        if part and not (is_as_stored and settings[part] == parent.manifest.optimizer[part]):
            variables = replica.layers[name]
            for variable, value in zip(variables, replica.optimizers[name].adopted(variables), strict=True):
                variable.assign(value)


def _cold_states(replica: Replica) -> States:
    """Returns the replica's first weights, with the slots that a bundle keeps."""
    cold = replica.layer_arrays()
    return _stacked({name: cold[name] for name in replica.for_a_bundle(cold, 1)})


def _stacked(layers: Mapping[str, np.ndarray]) -> States:
    parts = defaultdict(list)
    for key in sorted(layers):
        parts[key.rpartition(":")[0]].append(layers[key])
    return {name: np.stack(own) for name, own in parts.items()}


def _move_rows(model: DenseModel, states: States, earlier: DenseModel, stored: States, names: dict[str, str]) -> None:
    """Overwrites the `states` of the weights that have named axes."""
    wide, deep = (
        Blends(names, *(x.layout.scalings(x.encoder, is_wide) for x in (model, earlier))) for is_wide in (True, False)
    )
    matrices: dict[str, Rows] = defaultdict(dict)
    for name, axes in earlier.axes.items():
        matrices[axes.matrix] |= _rows(stored[name], axes)
    units = {axes.matrix: axes.units for axes in earlier.axes.values()}

    shifts = []
    for name, axes in model.axes.items():
        blends, known = wide if model.parameters[name].part == "wide" else deep, matrices[axes.matrix]
        if axes.units:
            known = _with_units(known, units[axes.matrix], list(map(blends.earlier, axes.units)), states[name])
        for column, row in _rows(states[name], axes).items():
            _fill(row, known, column, blends.row(column))
        if blend := blends.bias(axes.rows):
            shifts.append((name, _blended(known, blend)))
    for name, shift in shifts:
        _shift_outputs(states, name.rpartition("/")[0], shift)


def _rows(state: np.ndarray, axes: Axes) -> Rows:
    """Returns views of a weight's rows."""
    return dict(zip(axes.rows, state.reshape(len(state), -1, state.shape[-1]).swapaxes(0, 1), strict=True))


def _with_units(known: Rows, units: Columns, wanted: Sequence[Column | None], cold: np.ndarray) -> Rows:
    """Returns the rows with the `wanted` ones of their `units`. A new unit has a weight of zero and `cold` slots."""
    places: dict[Column | None, int] = {column: place for place, column in enumerate(units)}
    order = np.array([places.get(column, -1) for column in wanted])
    new = cold.reshape(len(cold), -1)[:, :1].copy()
    new[0] = 0
    return {column: np.hstack([row, new])[:, order] for column, row in known.items()}


def _fill(row: np.ndarray, known: Rows, column: Column, blend: Blend | None) -> None:
    """Sets a cold row to its blend of the known rows. Only a row that is a plain copy keeps its optimizer's state."""
    is_new_attention = column.role == "interest" and not known
    is_new_wide_part = column.role == "hidden" and column not in known
    # These rows stay random: the weights before or after them start at zero, and two zeros in a row could not learn.
    if blend is None or is_new_attention or is_new_wide_part:
        return
    if list(blend.values()) == [1] and (source := next(iter(blend))) in known:
        row[:] = known[source]
    else:
        row[0] = _blended(known, blend)


def _blended(known: Rows, blend: Blend) -> np.ndarray | float:
    return sum(share * known[column][0] for column, share in blend.items() if column in known)


def _shift_outputs(states: States, layer: str, shift: np.ndarray | float) -> None:
    """Adds a constant to a layer's outputs, through its bias or the batch normalization that stands in for one."""
    if f"{layer}/bias" in states:
        states[f"{layer}/bias"][0] += shift
    elif f"{layer}/norm/mean" in states:
        states[f"{layer}/norm/mean"][0] -= shift
