"""Every key of a training config, with its type and default."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal, TypeVar

import msgspec
from msgspec import Meta, field

from workbench.errors import WorkbenchError, suggest

VERSION = 1
DATA_SECTIONS = ("data", "valid", "test")

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=1)]
Beta = Annotated[float, Meta(ge=0, lt=1)]
Amount = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
#: One value, or one for each stage of an Efficient Conformer.
Staged = Count | Annotated[tuple[Count, ...], Meta(min_length=1)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Encoder(Section, frozen=True):
    arch: Literal["conv", "conformer", "transformer"] = "conv"
    blocks: Whole = 3
    width: Staged = 128
    heads: Staged = 4
    kernel: Staged = 5
    ff_ratio: Count = 4
    dropout: Share = 0.1
    relative: bool = True
    subsampling: Literal["conv1d", "conv2d"] = "conv1d"
    #: One stride-2 layer for each entry.
    subsampling_filters: tuple[Count, ...] = (128, 128)
    subsampling_kernel: Count = 3
    subsampling_norm: Literal["batch", "layer", "none"] = "batch"
    subsampling_act: Literal["relu", "swish", "none"] = "swish"
    strided_blocks: tuple[Whole, ...] = ()
    expand_blocks: tuple[Whole, ...] = ()
    stride: Staged = 2
    group_size: Staged = 1

    def stride_of(self, block: int) -> int:
        stage = sum(b < block for b in self.strided_blocks)
        return staged(self.stride, stage, "stride") if block in self.strided_blocks else 1

    def output_lengths(self, lengths: Any) -> Any:
        subsampling = [2] * len(self.subsampling_filters)
        for stride in (*subsampling, *map(self.stride_of, range(self.blocks))):
            lengths = -(-lengths // stride)
        return lengths


class Decoder(Section, frozen=True):
    """A language model, a transducer's prediction network, or an attention decoder."""

    arch: Literal["lstm", "transformer"] = "lstm"
    blocks: Count = 1
    width: Count = 128
    heads: Count = 4
    ff_ratio: Count = 4
    dropout: Share = 0.0
    relative: bool = False


class Joint(Section, frozen=True):
    mode: Literal["sum", "concat"] = "sum"
    #: None for no projections.
    width: Count | None = 128
    act: Literal["tanh", "relu", "swish", "none"] = "tanh"


class Model(Section, frozen=True):
    #: A name in the table of models, such as "CTC", "Transducer", "LM" or "EncoderDecoder".
    type: str = "CTC"
    #: An EncoderDecoder may read "tokens", and a user's own speech model a "waveform".
    input: Literal["features", "tokens", "waveform"] = "features"
    encoder: Encoder = Encoder()
    decoder: Decoder = Decoder()
    joint: Joint = Joint()
    interctc_blocks: tuple[Whole, ...] = ()
    interctc_weight: Share = 0.5
    #: The share of an auxiliary CTC loss, for a Transducer or an EncoderDecoder on features.
    ctc_weight: Share = 0.0
    label_smoothing: Share = 0.1
    noise_start: Whole | None = None
    noise_std: Amount = 0.0
    #: A hub name or a folder, whose model takes the place of the one that the keys above describe.
    pretrained: str | None = None
    # Its options, as `wb.pretrained` has them.
    revision: str | None = None
    language: str | None = None
    source_language: str | None = None
    task: str | None = None
    prefix: str | None = None
    prompt: str | tuple[dict[str, str], ...] | None = None
    join_clips: bool | None = None
    timestamps: Share | None = None
    previous_text: Share | None = None
    case: Literal["keep", "lower"] | None = None
    empty_transcripts: Literal["silence", "skip"] | None = None
    freeze: tuple[str, ...] = ()
    lora: dict[str, Any] | None = None
    train: tuple[str, ...] = ()
    gradient_checkpointing: bool = False
    trust_remote_code: bool = False
    # Training fills in the rest from the data.
    input_size: Count | None = None
    vocab_size: Count | None = None
    #: None where source and target share a vocabulary, and so an embedding.
    source_vocab_size: Count | None = None
    #: An EncoderDecoder's BOS, EOS and padding ids.
    marks: tuple[Whole, Whole, Whole] | None = None
    #: The tokenizer's blank id, which also starts and ends a language model's sentences.
    blank: Whole = 0


PRETRAINED_OPTIONS = (
    *("revision", "language", "source_language", "task", "prefix", "freeze", "lora"),
    *("timestamps", "previous_text", "case", "empty_transcripts", "prompt", "join_clips", "train"),
    *("gradient_checkpointing", "trust_remote_code"),
)


class Tokens(Section, frozen=True):
    kind: Literal["bpe", "unigram", "word", "char"] = "bpe"
    size: Count | None = 256
    lowercase: bool = False
    #: A tokenizer, vocabulary file or run folder to use instead of training one.
    path: str | None = None
    source_path: str | None = None


class Features(Section, frozen=True):
    kind: Literal["kaldi", "centred"] = "kaldi"
    bands: Count = 80
    #: (m, n) or (m, n, left).
    lfr: Annotated[tuple[Whole, ...], Meta(min_length=2, max_length=3)] = (1, 1)
    normalize: Literal["utterance", "global", "fixed", "none"] = "utterance"
    #: Kaldi statistics for "global", which are otherwise computed from the training set.
    cmvn: str | None = None
    #: For "fixed".
    mean: float = 0.0
    std: Positive = 1.0
    cache_mb: Whole = 0


class Data(Section, frozen=True):
    #: Each may be a glob, a brace range or a list.
    path: str | tuple[str, ...] | None = None
    target: str | tuple[str, ...] | None = None
    #: In place of `path`: corpora by name, each a path or the keys of this section that read it.
    mix: dict[str, Any] | None = None
    weights: dict[str, Amount] | None = None
    temperature: Positive | None = None
    root: str | None = None
    format: str | None = None
    unit: str | None = None
    sample_rate: Count | None = None
    length_column: str | None = None
    text_column: str | None = None
    input_column: str | None = None
    channel: Whole | str | None = None
    time_columns: str | None = None
    frame_shift: Positive | None = None
    allow_commands: bool = False
    layout: Literal["LibriSpeech", "LibriSpeechCorpus"] | None = None
    split: str | tuple[str, ...] | None = None
    dataset: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    subset: tuple[Whole, ...] | None = None
    #: A file from a review of suspects, whose items are dropped or corrected.
    decisions: str | None = None
    #: Columns to give every item, such as its language.
    columns: dict[str, str] = field(default_factory=dict)
    #: For each column: a value, a list of values, or any of "min", "max" and "not".
    where: dict[str, Any] = field(default_factory=dict)
    min_input: Count | None = None
    min_target: Count | None = None
    max_input: Count | None = None
    max_target: Count | None = None
    bad_items: Literal["error", "skip"] = "error"
    #: Skipping more than this share of a set's items, rounded up, is an error.
    max_bad_share: Share = 0.05
    #: By default none on a CPU, and beside a GPU as many as there are spare cores.
    workers: Whole | None = None
    persistent_workers: bool = True
    pin_memory: bool = True
    #: On a GPU, it computes the features of audio, and workers only decode.
    features_on_device: bool = True
    # These two apply to evaluation.
    shard: bool = True
    batching: dict[str, Any] | None = None


#: What a stored config has in place of a function that was given to `launch`.
OWN_OPTIMIZER: Final = "own"
OptimizerName = Literal["Adam", "AdamW", "SGD", "Muon"]


class Optimizer(Section, frozen=True):
    #: "Muon" is for the hidden matrices, with AdamW for the other weights.
    kind: Literal[OptimizerName, "own"] = "AdamW"
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    eps: Amount = 1e-8
    weight_decay: Amount = 0.01
    #: Of SGD, or of Muon, which takes 0 as 0.95.
    momentum: Amount = 0.0
    #: The Newton-Schulz iterations by which Muon makes an update orthogonal.
    ns_steps: Annotated[int, Meta(ge=1, lt=100)] = 5


class Schedule(Section, frozen=True):
    kind: Literal[
        "OneCycle",
        "Constant",
        "ConstantWithDecay",
        "Transformer",
        "ExpDecayTransformer",
        "Cosine",
        "Linear",
    ] = "OneCycle"
    lr_max: Amount | None = None
    lr_min: Amount = 0.0
    warmup_share: Share = 0.15
    warmup_steps: Whole = 0
    end_step: Count | None = None
    lr_value: Amount | None = None
    lr_values: tuple[Amount, ...] | None = None
    decay_steps: tuple[Whole, ...] | None = None
    K: Amount | None = None
    schedule_dim: Count | None = None
    alpha: Positive | None = None


class Decoding(Section, frozen=True):
    beam_size: Count = 1
    temperature: Positive = 1.0
    #: The run folder of a language model with the same tokenizer, for shallow fusion.
    lm: str | None = None
    lm_weight: Amount = 0.3
    lm_temperature: Positive = 1.0
    #: Added to a hypothesis's log score for each token.
    token_bonus: float = 0.0
    #: A transducer's most labels a frame.
    max_symbols: Count = 5
    #: The longest answer of a prompted language model; by default it grows with the prompt.
    max_tokens: Count | None = None
    #: An EncoderDecoder's scores are divided by length to this power.
    length_penalty: Amount = 1.0
    #: The share of an EncoderDecoder's CTC layer in its search; by default, that in its loss.
    ctc_weight: Share | None = None
    #: By default, each language's own.
    bleu_tokenize: Literal["13a", "none", "intl", "zh", "char"] | None = None
    #: Of both texts, before a pretrained model's WER is counted. "usual" is the model's own.
    text_normalization: Literal["usual", "basic", "none"] = "usual"


class Config(Section, frozen=True):
    version: int = VERSION
    name: str = "run"
    seed: Whole = 0
    epochs: Count = 10
    #: When given, the run ends after so many updates in all, whatever `epochs` says.
    max_steps: Count | None = None
    accumulate: Count = 1
    #: What an update's summed loss is divided by: its own count of utterances or tokens, the mean
    #: count of the epoch's updates, or a number. Training settles None, and stores its choice.
    divide_by: Literal["update", "mean"] | Annotated[float, Meta(gt=0, le=1e15)] | None = None
    precision: Literal["fp32", "mixed", "bf16", "fp16"] = "fp32"
    tf32: bool = False
    clip: Positive | None = 5.0
    compile: bool = False
    device: Literal["auto", "cpu", "cuda"] = "auto"
    #: For each rank. By default OMP_NUM_THREADS, else an equal share of the cores.
    threads: Count | None = None
    nonfinite: Literal["skip", "error"] = "skip"
    dry_run: bool = True
    log_every: Count = 10
    #: Also write the metrics as event files, in the run folder's tensorboard/.
    tensorboard: bool = False
    valid_every: Count = 1
    #: Validate every so many updates, instead of by epochs.
    valid_steps: Count | None = None
    #: The score that chooses best.pt, such as "cer" or "dev-other/wer".
    best_by: str | None = None
    #: End the run after so many validations in a row that do not better that score.
    patience: Count | None = None
    checkpoint_every: Count = 500
    keep_checkpoints: Annotated[int, Meta(ge=2)] = 3
    keep_epochs: Whole = 5
    max_restarts: Whole = 3
    stall_seconds: Annotated[float, Meta(ge=1)] | None = 600.0
    #: Resume or open a run although the code of a user's own model has changed.
    allow_changed_code: bool = False
    model: Model = Model()
    tokenizer: Tokens = Tokens()
    features: Features = Features()
    #: The arguments of `Augment`.
    augment: dict[str, Any] = field(default_factory=dict)
    #: `strategy` names the class; the rest are its arguments, `shuffle`, `tail` and `num_batches`.
    batching: dict[str, Any] = field(default_factory=dict)
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule(lr_max=3e-3)
    decoding: Decoding = Decoding()
    data: Data = field(default_factory=Data)
    #: Keys of `data` to override; `sets` maps names to further overrides, for several sets.
    valid: dict[str, Any] = field(default_factory=dict)
    test: dict[str, Any] = field(default_factory=dict)


def staged(value: int | tuple[int, ...], stage: int, key: str) -> int:
    if isinstance(value, int):
        return value
    if stage >= len(value):
        raise WorkbenchError(f"model.encoder.{key} lists {len(value)} stages but needs {stage + 1}")
    return value[stage]


S = TypeVar("S", bound=Section)


def convert(keys: Mapping[str, Any], section: type[S], where: str = "") -> S:
    """Check names and types. A misspelt key or choice is answered with the nearest valid one."""
    _check_names(keys, msgspec.inspect.type_info(section), where)
    try:
        return msgspec.convert(keys, section, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        value: Any = keys
        for key in path.strip(".`").split("."):
            value = value.get(key.partition("[")[0]) if isinstance(value, Mapping) else value
        name = (where + path.rstrip("`")).lstrip(".")
        raise WorkbenchError(f"config key {name} is {value!r}: {problem}") from error


def _check_names(value: Any, kind: msgspec.inspect.Type, where: str) -> None:
    if isinstance(kind, msgspec.inspect.UnionType) and value is not None:
        kind = kind.types[0]
        if isinstance(kind, msgspec.inspect.LiteralType) and isinstance(value, int | float):
            return
    if isinstance(kind, msgspec.inspect.LiteralType) and value not in kind.values:
        choices = [str(choice) for choice in kind.values]
        raise WorkbenchError(f"unknown {where} {value!r}; {suggest(str(value), choices)}")
    if isinstance(kind, msgspec.inspect.StructType) and isinstance(value, Mapping):
        fields = {entry.name: entry.type for entry in kind.fields}
        for key, inner in value.items():
            name = f"{where}.{key}".lstrip(".")
            if key not in fields:
                raise WorkbenchError(f"unknown config key {name}; {suggest(str(key), fields)}")
            _check_names(inner, fields[key], name)
