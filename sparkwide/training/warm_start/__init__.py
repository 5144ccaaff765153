"""Loads an earlier model's weights and optimizer state into a model whose features may have changed since."""

from sparkwide.encodings.continuing import predecessors
from sparkwide.models.bundle import Bundle
from sparkwide.storage.checksums import Heartbeat
from sparkwide.training.replica import Replica
from sparkwide.training.warm_start.layers import carry_layers
from sparkwide.training.warm_start.tables import carry_tables


def warm_start(replica: Replica, parent: Bundle, heartbeat: Heartbeat) -> None:
    before = predecessors(replica.training.encoded.encoder, parent.encoder)
    carry_layers(replica, parent, before)
    carry_tables(replica, parent, before, heartbeat)
