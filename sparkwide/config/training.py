"""The model, and how it is trained."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sparkwide.config.section import BelowOne, Count, Many, NonNegative, Positive, Section, Share, Whole

Activation = Literal["relu", "dice", "gelu", "silu", "tanh", "sigmoid", "linear"]

_DEEP = ("embedding_dim", "hidden", "activation", "dropout", "batch_norm", "norm_group", "output")
_DICE = ("dice_alpha", "dice_learned")
_OWN_KEYS = {
    "wide": ("depth", "reduction"),
    "mlp": (*_DEEP, *_DICE, "combine"),
    "wide_deep": (*_DEEP, *_DICE, "combine", "join"),
    "deepfm": (*_DEEP, *_DICE),
    "dcn": (*_DEEP, *_DICE, "cross_layers", "cross_rank", "stacked"),
    "din": (*_DEEP, *_DICE, "attention_hidden", "attention_activation"),
    "finalnet": (*_DEEP, *_DICE, "second_hidden"),
    "mmoe": (*_DEEP, *_DICE, "experts", "task_experts", "tower_hidden"),
    "custom": ("embedding_dim", "network", "arguments"),
}


class Model(Section):
    """The network."""

    type: Literal["wide", "mlp", "wide_deep", "deepfm", "dcn", "din", "finalnet", "mmoe", "custom"] = "wide_deep"
    """`deepfm` with no hidden layers is plain FM; `dcn` is DCNv2; `custom` is your own Keras network."""
    embedding_dim: Count = 16
    """The width of embeddings."""
    hidden: Many[Count] = (256, 128, 64)
    """The units of each hidden layer."""
    activation: Activation = "relu"
    """Of the hidden layers."""
    dropout: BelowOne | tuple[BelowOne, ...] = 0.0
    """After every hidden layer, or a rate for each."""
    batch_norm: bool = False
    """Normalize each hidden layer before its activation. `finalnet` always does."""
    norm_group: Annotated[int, Field(ge=2)] = 256
    """Batch norm and Dice take their statistics over groups of this many rows, whatever the workers."""
    output: Literal["sigmoid", "softmax"] = "sigmoid"
    """For a binary task: one output unit, or two under a softmax."""
    initializer: Literal["auto", "normal", "uniform", "constant"] = "auto"
    """Of tables and hidden layers. `auto` is normal embeddings, a zero linear part and Glorot layers."""
    init_scale: NonNegative = 0.01
    """The initializer's deviation, bound or value."""
    towers: Count = 1
    """Independently initialized copies of the model, whose outputs are averaged."""
    ensemble: bool = False
    """Train each of the `towers` on its own loss, so that they err apart. Otherwise their average is trained."""
    number_dim: Whole = 0
    """Give the network each number as a piecewise-linear embedding of this width too, over 32 quantiles."""
    depth: Literal[0, 1, 2] = 0
    """`wide`: the number of linear hidden layers, each of max(1, floor(inputs ^ `reduction`)) units."""
    reduction: Share = 0.3
    """`wide`: see `depth`."""
    combine: Literal["concat", "sum"] = "concat"
    """`mlp`, `wide_deep`: concatenate the embeddings, or sum them as a first layer with bias and activation."""
    join: Literal["sum", "learned"] = "sum"
    """`wide_deep`: add the two parts' outputs, or pass the last hidden layer and the wide sum through a layer."""
    cross_layers: Count = 3
    """`dcn`: the number of cross layers."""
    cross_rank: Count | None = None
    """`dcn`: factor each cross layer to this rank."""
    stacked: bool = False
    """`dcn`: put the hidden layers on top of the cross layers, not beside them."""
    attention_hidden: Many[Count] = (40,)
    """`din`: the units of the attention's hidden layers."""
    attention_activation: Literal["relu", "gelu", "silu", "tanh", "sigmoid", "linear"] = "sigmoid"
    """`din`: of the attention's hidden layers."""
    second_hidden: Many[Count] = ()
    """`finalnet`: the units of the second block's layers. As `hidden`, the first block's, if empty."""
    experts: Count = 4
    """`mmoe`: the number of experts that all labels share. Each has the layers `hidden`."""
    task_experts: Whole = 0
    """`mmoe`: further experts for each label alone, as in PLE."""
    tower_hidden: Many[Count] = (32,)
    """`mmoe`: the layers between each label's mixture of experts and its output."""
    dice_alpha: float = 0.2
    """Dice's slope below the mean."""
    dice_learned: bool = True
    """Learn that slope for each unit."""
    network: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """`custom`: `package.module:Name` of a Keras layer, built with `outputs` and `arguments`."""
    arguments: dict[str, bool | int | float | str | tuple[int, ...]] | None = None
    """`custom`: keyword arguments for `network`."""

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        if (self.type == "custom") != (self.network is not None):
            raise ValueError('type = "custom" and network go together')
        # The sizes of the deep part are let through, so that `--set model.type=wide` works on any job.
        others = {key for keys in _OWN_KEYS.values() for key in keys} - {*_OWN_KEYS[self.type], *_DEEP}
        if foreign := self.differing(*sorted(others)):
            raise ValueError(f'{foreign[0]} does not apply to type = "{self.type}"')
        if self.ensemble and self.towers < 2:
            raise ValueError("ensemble needs towers of 2 or more")
        if isinstance(self.dropout, tuple) and len(self.dropout) != len(self.hidden):
            raise ValueError(f"dropout has {len(self.dropout)} rates for {len(self.hidden)} hidden layers")
        return self


class Train(Section):
    """The training run."""

    epochs: Count | None = None
    """Passes over the training rows; raise it to train on. Without this or `steps`, up to 20, or 3 unvalidated."""
    steps: Count | None = None
    """Stop after this many steps."""
    batch_size: Count | None = None
    """Global, whatever the number of workers. From 64 to 4,096 by the number of rows if absent."""
    patience: Whole = 2
    """Stop after this many validations without a better model; 0 never stops early."""
    monitor: Literal["loss", "auc"] = "loss"
    """The validation figure that decides which model is best."""
    min_delta: NonNegative = 1e-4
    """Smaller relative gains do not renew `patience`."""
    keep: Literal["best", "last"] = "best"
    """Which model becomes the bundle."""
    plateau_factor: Share = 1.0
    """On a plateau, multiply the rates by this. FTRL keeps its own."""
    plateau_patience: Count = 1
    """This many validations without a better model make a plateau."""
    average: NonNegative = 0.0
    """Validate and keep a moving average of the weights over this many epochs. 0 keeps the weights themselves."""
    absence_decay: NonNegative = 0.0
    """Shrink an embedding by this share for each epoch since its id last came, which holds rare ids back."""
    validations: Count = 1
    """Validate this many times in each epoch. `patience` and `plateau_patience` count each one."""
    validate_steps: Count | None = None
    """Validate this often, as well as after each epoch."""
    valid_batch_size: Count = 4096
    """Rows in a validation batch."""
    valid_batches: Count | None = None
    """Validate on no more than this many batches."""
    checkpoint_steps: Count | None = None
    """Save this often, as well as at each validation."""
    display_steps: Count | None = None
    """Log a line this often. Every 10 seconds if absent."""
    tensorboard: bool = False
    """Write logs and the graph to WORKDIR/tensorboard. Needs the extra `tensorboard`."""
    init_from: str | None = None
    """A bundle or live pointer to continue from, with its encoder and optimizer state."""
    cold_start: bool = False
    """Start from nothing if `init_from` holds no earlier model. For a pipeline's first day."""
    learn_held_out: bool = False
    """Also train on the rows that the run of `init_from` held out, read again from its input."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """Of the layers' arithmetic in training. Weights, and scoring, stay in float32. `float16` scales its loss."""
    streams: Count = 8
    """Each batch draws on this many places in the data. With more workers than streams, reads overlap."""
    workers: Count = 1
    """Worker processes, each a Spark barrier task."""
    shard_tables: bool = False
    """Divide each table's rows among the devices, in place of a copy on each."""
    gpus: Whole | None = None
    """GPUs for each worker; finding fewer is an error. Those that it is assigned or sees, if absent."""
    cpu_devices: Count = 1
    """Replicas in a worker without GPUs, on logical devices. For trying the path of several GPUs."""
    gpu_memory_fraction: Share | None = None
    """Reserve this share of each GPU's memory. Memory grows as needed if absent."""
    collectives: Literal["auto", "nccl", "ring"] = "auto"
    """`auto` is NCCL between GPUs and TensorFlow's ring between CPUs."""
    threads: Count | None = None
    """Compute threads of each worker. OMP_NUM_THREADS, or else the worker's share of the cores, if absent."""
    readers: Count = 1
    """Petastorm reader threads of each replica. As many more find the unique ids of its batches."""
    interface: str | None = None
    """The network interface on which workers meet, such as eth0. The executor's address if absent.
    Workers that are all on one host use loopback."""
    ports: tuple[Annotated[int, Field(gt=0, lt=65536)], Annotated[int, Field(gt=0, lt=65536)]] | None = None
    """The first and last port that a worker may take. Any free port if absent."""
    timeout: Positive = 300
    """Seconds without progress after which a worker counts as hung."""
    restarts: Whole = 2
    """How often to resume by itself after a worker died or hung."""

    def learning(self, *, defaults: bool = False) -> dict[str, object]:
        """The settings that shape the model. The others may change between a run and its resumption."""
        return self.model_dump(exclude=_MACHINERY | _BOOKKEEPING, exclude_defaults=not defaults)

    def average_rate(self, steps_per_epoch: int) -> float:
        """Gives the rate at which the moving average forgets with each step, or 0 if there is no average."""
        return self.average and 1 / (self.average * steps_per_epoch)

    def machinery(self) -> dict[str, object]:
        """The settings that say where and how workers run."""
        return self.model_dump(include=_MACHINERY)


# The earlier model is part of what was encoded, and so counts there.
_BOOKKEEPING = {"checkpoint_steps", "display_steps", "tensorboard", "init_from", "cold_start", "learn_held_out"}
_MACHINERY = {
    "workers", "shard_tables", "gpus", "cpu_devices", "gpu_memory_fraction", "collectives", "threads",
    "readers", "interface", "ports", "timeout", "restarts",
}  # fmt: skip
