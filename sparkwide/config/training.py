"""Defines the sections that describe the model and how it is trained."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sparkwide.config.section import BelowOne, Count, Many, NonNegative, Positive, Section, Share, Whole

Activation = Literal["relu", "dice", "gelu", "silu", "tanh", "sigmoid", "linear"]
Architecture = Literal[
    "wide", "mlp", "tabm", "wide_deep", "deepfm", "dcn", "din", "finalnet", "mmoe", "two_tower", "custom"
]

_DEEP = ("embedding_dim", "hidden", "activation", "dropout", "batch_norm", "norm_group", "output")
_DICE = ("dice_alpha", "dice_learned")
_OWN_KEYS = {
    "wide": ("depth", "reduction"),
    "mlp": (*_DEEP, *_DICE, "combine"),
    "tabm": (*_DEEP, *_DICE, "members"),
    "wide_deep": (*_DEEP, *_DICE, "combine", "join"),
    "deepfm": (*_DEEP, *_DICE),
    "dcn": (*_DEEP, *_DICE, "cross_layers", "cross_rank", "stacked"),
    "din": (*_DEEP, *_DICE, "attention_hidden", "attention_activation"),
    "finalnet": (*_DEEP, *_DICE, "second_hidden"),
    "mmoe": (*_DEEP, *_DICE, "experts", "task_experts", "tower_hidden"),
    "two_tower": ("embedding_dim", "dropout", "temperature", "sampled_items"),
    "custom": ("embedding_dim", "network", "arguments"),
}


def keys_of_network(kind: str) -> tuple[str, ...]:
    return _OWN_KEYS[kind]


class Model(Section):
    """This section chooses the network and its sizes.

    If `type`, `members` or `number_dim` is left out, it is chosen from the data, and the default here is the fallback.
    """

    type: Architecture = "wide_deep"
    """The network's architecture.

    `deepfm` with no hidden layers is a plain factorization machine, `dcn` is DCNv2, and `custom` is your own Keras
    network. `two_tower` is the network of retrieval.
    """
    embedding_dim: Count = 16
    """The width of each embedding, unless its feature sets another."""
    hidden: Many[Count] = (256, 128, 64)
    """The number of units in each hidden layer."""
    activation: Activation = "relu"
    """The activation function of the hidden layers."""
    dropout: BelowOne | tuple[BelowOne, ...] = 0.0
    """The dropout rate after every hidden layer, or a list with one rate for each hidden layer."""
    batch_norm: bool = False
    """Apply batch normalization to each hidden layer before its activation. `finalnet` always does."""
    norm_group: Annotated[int, Field(ge=2)] = 256
    """Batch normalization and the `dice` activation take their statistics over groups of this many rows.

    The result therefore does not depend on the number of workers.
    """
    output: Literal["sigmoid", "softmax"] = "sigmoid"
    """For a binary task, whether the network ends in one sigmoid unit or in two units under a softmax."""
    initializer: Literal["auto", "normal", "uniform", "constant"] = "auto"
    """How the embeddings, the wide weights and the hidden layers are initialized.

    `auto` draws embeddings from a normal distribution, starts the linear part at zero, and uses Glorot initialization
    for the layers.
    """
    init_scale: NonNegative = 0.01
    """The standard deviation of `normal` initial weights, the bound of `uniform` ones, or the `constant` value."""
    towers: Count = 1
    """The number of independently initialized copies of the model. Their outputs are averaged."""
    ensemble: bool = False
    """Train each of the `towers` on its own loss, so that they make different errors, which partly cancel.

    Otherwise one loss is computed on their averaged output.
    """
    members: Count = 8
    """For `tabm`, the number of networks that share their weights, and whose outputs are averaged."""
    number_dim: Whole = 0
    """If above 0, each numeric input also gets a piecewise-linear embedding of this width, over 32 quantiles.

    So does each number of a vector of up to 50.
    """
    depth: Literal[0, 1, 2] = 0
    """For `wide`, the number of linear hidden layers. Each has max(1, floor(its inputs ^ `reduction`)) units."""
    reduction: Share = 0.3
    """For `wide` with a `depth`, the exponent that sizes each layer: n inputs give max(1, floor(n ^ this)) units."""
    combine: Literal["concat", "sum"] = "concat"
    """For `mlp` and `wide_deep`, how the features' embeddings enter the network.

    `concat` puts them side by side. `sum` adds them up as a first layer, with a bias and an activation.
    """
    join: Literal["sum", "learned"] = "sum"
    """For `wide_deep`, how the wide and deep parts are joined.

    `sum` adds their outputs. `learned` passes the last hidden layer and the wide output through one more layer.
    """
    cross_layers: Count = 3
    """For `dcn`, the number of cross layers."""
    cross_rank: Count | None = None
    """For `dcn`, factor each cross layer's matrix to this rank. By default the matrices have full rank."""
    stacked: bool = False
    """For `dcn`, put the hidden layers on top of the cross layers instead of beside them."""
    attention_hidden: Many[Count] = (40,)
    """For `din`, the number of units in each hidden layer of the attention network."""
    attention_activation: Literal["relu", "gelu", "silu", "tanh", "sigmoid", "linear"] = "sigmoid"
    """For `din`, the activation function of the attention network's hidden layers."""
    second_hidden: Many[Count] = ()
    """For `finalnet`, the number of units in each layer of the second block.

    By default the second block has the same sizes as the first, which `hidden` sets.
    """
    experts: Count = 4
    """For `mmoe`, the number of experts that all labels share. `hidden` sets the layers of each expert."""
    task_experts: Whole = 0
    """For `mmoe`, the number of further experts that each label has to itself, as in the PLE architecture."""
    tower_hidden: Many[Count] = (32,)
    """For `mmoe`, the number of units in each layer between a label's mixture of experts and its output."""
    temperature: Positive = 0.07
    """For `two_tower`, the number by which the cosine of a user's vector and an item's is divided."""
    sampled_items: Annotated[int, Field(gt=0, le=65_536)] = 1024
    """For `two_tower`, how many items are drawn at each step, as the rivals of all the batch's events."""
    dice_alpha: float = 0.2
    """For the `dice` activation, the slope for inputs below the mean."""
    dice_learned: bool = True
    """For the `dice` activation, learn the slope below the mean for each unit, starting from `dice_alpha`."""
    network: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """For `custom`, your Keras layer as `package.module:Name`.

    It is built with the keyword argument `outputs` (the number of logits) and those in `arguments`.
    """
    arguments: dict[str, bool | int | float | str | tuple[int, ...]] | None = None
    """For `custom`, the keyword arguments with which the layer named in `network` is built."""

    @model_validator(mode="before")
    @classmethod
    def _members_name_their_type(cls, given: Any) -> Any:
        return {"type": "tabm"} | given if isinstance(given, dict) and "members" in given else given

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        if (self.type == "custom") != (self.network is not None):
            raise ValueError('type = "custom" and network go together')
        # The keys of the deep part are always allowed, so that `--set model.type=wide` works on any job.
        others = {key for keys in _OWN_KEYS.values() for key in keys} - {*_OWN_KEYS[self.type], *_DEEP}
        if foreign := self.differing(*sorted(others)):
            raise ValueError(f'{foreign[0]} does not apply to type = "{self.type}"')
        if self.ensemble and self.towers < 2:
            raise ValueError("ensemble needs towers of 2 or more")
        if isinstance(self.dropout, tuple) and self.type == "two_tower":
            raise ValueError("two_tower takes one rate of dropout")
        if isinstance(self.dropout, tuple) and len(self.dropout) != len(self.hidden):
            raise ValueError(f"dropout has {len(self.dropout)} rates for {len(self.hidden)} hidden layers")
        return self


class Train(Section):
    """This section says how long, how and where the model trains.

    For a deep model, the keys from `epochs` to `validations` are chosen from the size of the data if they are left out,
    and the defaults here are the fallback.
    """

    epochs: Count | None = None
    """The greatest number of passes over the training rows. Raise it and run again to continue training.

    Without this and `steps`, training runs for up to 20 or 40 epochs, or for 3 if there is no validation split.
    """
    steps: Count | None = None
    """Stop after this many training steps. Each step trains on one batch."""
    batch_size: Count | None = None
    """The number of rows in a batch, over all workers together.

    By default it is chosen from the number of training rows, between 64 and 4,096.
    """
    patience: Whole = 2
    """Stop after this many validations in a row without a better model. With 0, training never stops early."""
    monitor: Literal["loss", "auc"] = "loss"
    """The validation metric that decides which model is best."""
    min_delta: NonNegative = 1e-4
    """The relative gain in the `monitor` metric that a validation must exceed to restart the `patience` count."""
    keep: Literal["best", "last"] = "best"
    """Whether the saved model is the one with the best validation result or the one from the last step."""
    plateau_factor: Share = 1.0
    """Multiply the learning rates by this after every `plateau_patience` validations without a better model.

    FTRL's learning rate is not affected.
    """
    plateau_patience: Count = 1
    """The learning rates are multiplied by `plateau_factor` after this many validations without a better model."""
    average: NonNegative = 0.0
    """Validate and save a moving average of the weights over this many epochs. With 0, nothing is averaged."""
    absence_decay: NonNegative = 0.0
    """Shrink an embedding by this fraction for each epoch since its id was last in a batch.

    This keeps the embeddings of rare ids from overfitting.
    """
    validations: Count = 1
    """Validate this many times in each epoch. `patience` and `plateau_patience` count each one."""
    validate_steps: Count | None = None
    """Also validate every this many steps, in addition to the validations in each epoch."""
    valid_batch_size: Count = 4096
    """The number of rows in a validation batch."""
    valid_batches: Count | None = None
    """Validate on at most this many batches. By default the whole validation split is used."""
    checkpoint_steps: Count | None = None
    """Save a checkpoint every this many steps, in addition to the one at each validation."""
    display_steps: Count | None = None
    """Log a line of progress every this many steps. By default one is logged every 10 seconds."""
    tensorboard: bool = False
    """Write TensorBoard logs and the graph to WORKDIR/tensorboard. This needs the package extra `tensorboard`."""
    init_from: str | None = None
    """A bundle (a trained model's folder) or live pointer to continue training from, as a warm start.

    Its fitted encodings and its optimizer state are carried over with its weights.
    """
    cold_start: bool = False
    """Train from scratch, instead of failing, if `init_from` holds no earlier model, as on a pipeline's first day."""
    learn_held_out: bool | None = None
    """Also train on the rows that the `init_from` model's run held out. By default a job with a date does."""
    window: Count | None = None
    """Train on this many days, which end at `${date}`. Each is encoded once, into a store that the runs share.

    A warm start learns only those of the days that its parent has not.
    """
    refit: bool = False
    """After the model is judged, let it go on to learn its held-out rows, so that the newest rows reach it."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """The precision of the layers' arithmetic in training. `float16` uses loss scaling.

    The weights, and all scoring, stay in float32.
    """
    streams: Count = 8
    """Each batch mixes rows from this many positions in the encoded data.

    With more workers than streams, several workers read the same data.
    """
    workers: Count = 1
    """The number of training processes. Each runs in a Spark task of its own."""
    shard_tables: bool = False
    """Divide the rows of each embedding or weight table among the devices, instead of keeping a copy on each."""
    gpus: Whole | None = None
    """The number of GPUs for each worker. It is an error if a worker finds fewer.

    By default a worker uses the GPUs that Spark assigns to it, or else those that it can see.
    """
    cpu_devices: Count = 1
    """The number of model replicas in a worker without GPUs, each on a logical CPU device.

    This is for trying out multi-GPU training on a machine that has no GPUs.
    """
    gpu_memory_fraction: Share | None = None
    """Reserve this fraction of each GPU's memory. By default memory is taken as it is needed."""
    collectives: Literal["auto", "nccl", "ring"] = "auto"
    """How devices exchange gradients. `auto` uses NCCL between GPUs, and TensorFlow's ring between CPUs."""
    threads: Count | None = None
    """The number of compute threads in each worker.

    The default is OMP_NUM_THREADS if that is set, and otherwise the worker's share of the machine's cores.
    """
    readers: Count = 1
    """The number of Petastorm threads that read the data for each model replica.

    The same number of further threads find the unique ids in its batches.
    """
    interface: str | None = None
    """The network interface over which workers connect to each other, such as eth0.

    By default the executor's address is used. Workers that are all on one host use the loopback interface.
    """
    ports: tuple[Annotated[int, Field(gt=0, lt=65536)], Annotated[int, Field(gt=0, lt=65536)]] | None = None
    """The first and last port on which a worker may listen. By default it takes any free port."""
    timeout: Positive = 300
    """A worker counts as hung after this many seconds without progress."""
    restarts: Whole = 2
    """How many times training resumes automatically after a worker has died or hung."""

    def learning(self, *, defaults: bool = False) -> dict[str, object]:
        """Returns the settings that shape the model. The others may change between a run and its resumption."""
        return self.model_dump(exclude=_MACHINERY | _BOOKKEEPING, exclude_defaults=not defaults)

    def average_rate(self, steps_per_epoch: int) -> float:
        """Returns the rate at which the moving average forgets with each step, or 0 if there is no average."""
        return self.average and 1 / (self.average * steps_per_epoch)

    def machinery(self) -> dict[str, object]:
        """Returns the settings that say where and how workers run."""
        return self.model_dump(include=_MACHINERY)


# The keys that choose rows are listed here because the encoded data's fingerprint already covers them.
_BOOKKEEPING = {
    "checkpoint_steps", "display_steps", "tensorboard", "init_from", "cold_start", "learn_held_out", "window", "refit",
}  # fmt: skip
_MACHINERY = {
    "workers", "shard_tables", "gpus", "cpu_devices", "gpu_memory_fraction", "collectives", "threads",
    "readers", "interface", "ports", "timeout", "restarts",
}  # fmt: skip
