"""The settings of augmentation, and the random choices that they lead to for one item."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.arrays import Floats
from workbench.augmentation.acoustics import Sounds, reverberated, with_noise
from workbench.augmentation.distortion import Distortion, mask
from workbench.corpus.corpus import Corpus
from workbench.errors import (
    AugmentError,
    WorkbenchError,
    cause_of,
    require_between,
    require_int,
    some,
)
from workbench.seeding import seeded
from workbench.storage.audio import is_finite

#: The arguments that are corpora, and those that change features.
SOUND_KEYS = ("noise", "reverb")
FEATURE_KEYS = ("band_masks", "time_masks", "stretch", "warp")
#: Arguments that would do nothing without one of those corpora.
_NEEDS = {"snr": "noise", "noise_share": "noise", "reverb_share": "reverb"}
#: In frames. The usual collections of impulse responses have long noises beside them.
_LONGEST_RESPONSE = 1000


@dataclass(frozen=True, kw_only=True, repr=False)
class Augment:
    """Changes to the audio, in the order of the arguments, and then to the features.

    Args:
        speed: an item is played at one of these in each epoch, which the plan draws. An item that
            would then no longer fit its batch or its model keeps its own speed.
        reverb: a corpus of impulse responses.
        noise: a corpus of noises. A random excerpt of one is added.
        snr: the lowest and the highest ratio of speech to noise, in decibels.
        reverb_share, noise_share: the shares of the items that get each.
        waveform: ``waveform(samples, rng)`` returns as many samples. `rng` is a NumPy generator.
            It, and the global generators during the call, are seeded for the item and the epoch.
        stretch: durations are scaled by a factor between 1/stretch and stretch. A loader plans
            for the longest outcome, so its budget stays a cap.
        warp: the frequency axis is scaled by up to this share either way, as by another speaker.
        band_masks: how many runs of mel bins to fill with 0, as SpecAugment does.
        band_width: the most mel bins in one such mask.
        time_masks: how many runs of frames to mask.
        time_share: the longest such mask, as a share of the utterance.
    """

    speed: tuple[float, ...] = (1.0,)
    reverb: Corpus | None = None
    reverb_share: float = 0.5
    noise: Corpus | None = None
    snr: tuple[float, float] = (5.0, 20.0)
    noise_share: float = 0.5
    waveform: Callable[[Floats, np.random.Generator], Any] | None = None
    stretch: float = 1.0
    warp: float = 0.0
    band_masks: int = 0
    band_width: int = 27
    time_masks: int = 0
    time_share: float = 0.05

    def __post_init__(self) -> None:
        for name in ("band_masks", "band_width", "time_masks"):
            object.__setattr__(self, name, require_int(name, getattr(self, name), 0))
        for name in ("time_share", "reverb_share", "noise_share"):
            require_between(name, getattr(self, name), 0, 1)
        require_between("stretch", self.stretch, 1, 2)
        require_between("warp", self.warp, 0, 0.5)
        snr = _numbers("snr", self.snr, -30, 100)
        if len(snr) > 2 or snr[0] > snr[-1]:
            raise WorkbenchError(f"snr must be (lowest, highest) in decibels, got {self.snr!r}")
        object.__setattr__(self, "snr", (snr[0], snr[-1]))
        object.__setattr__(self, "speed", _numbers("speed", self.speed, 0.5, 2))
        for name in SOUND_KEYS:
            _require_sounds(name, getattr(self, name))
        for name, needed in _NEEDS.items():
            if name in self.arguments and needed not in self.arguments:
                raise WorkbenchError(f"{name} does nothing without {needed}; give both, or neither")
        if not (self.waveform is None or callable(self.waveform)):
            raise WorkbenchError(
                f"waveform must be a function of (samples, rng), got {self.waveform!r:.60}"
            )

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    @property
    def objects(self) -> dict[str, str]:
        """The arguments that no config can hold, as texts that another process arrives at too."""
        texts = {
            name: f"<{len(x)} clips with digest {x.digest}>" for name, x in self.corpora.items()
        }
        if self.waveform is not None:
            texts["waveform"] = getattr(self.waveform, "__name__", type(self.waveform).__name__)
        return texts

    @property
    def corpora(self) -> dict[str, Corpus]:
        return {name: value for name, value in self.arguments.items() if name in SOUND_KEYS}

    def __repr__(self) -> str:
        shown = self.arguments | self.objects
        return f"Augment({', '.join(f'{name}={value}' for name, value in shown.items())})"

    @property
    def changes_speed(self) -> bool:
        return set(self.speed) != {1}

    @functools.cached_property
    def changes_sound(self) -> bool:
        """In any way but its speed."""
        return bool(self.corpora) or self.waveform is not None

    @property
    def changes_audio(self) -> bool:
        return self.changes_speed or self.changes_sound

    @functools.cached_property
    def feature_keys(self) -> list[str]:
        """The arguments by which it changes features."""
        return [name for name in self.arguments if name in FEATURE_KEYS]

    def sound(self, samples: Floats, rng: np.random.Generator) -> Floats:
        """Samples that are at their speed already, in a room, in noise and through `waveform`."""
        if not len(samples):
            return samples
        room, noise = rng.random(2)
        if self.reverb and room < self.reverb_share:
            samples = reverberated(samples, self._sounds["reverb"].whole(rng))
        if self.noise and noise < self.noise_share:
            excerpt = self._sounds["noise"].excerpt(len(samples), rng)
            samples = with_noise(samples, excerpt, rng.uniform(*self.snr))
        return samples if self.waveform is None else _through(self.waveform, samples, rng)

    @functools.cached_property
    def _sounds(self) -> dict[str, Sounds]:
        return {name: Sounds(corpus, name) for name, corpus in self.corpora.items()}

    def distortion(self, frames: int, bins: int, rng: np.random.Generator) -> Distortion:
        times: Any = np.arange(frames)
        bands: Any = np.arange(bins)
        if self.stretch > 1 and frames:
            count = max(1, int(frames * self.stretch ** rng.uniform(-1, 1)))
            times = np.minimum(np.arange(count) * (frames / count), frames - 1)
        if self.warp:
            bands = np.minimum(bands * (1 + rng.uniform(-self.warp, self.warp)), bins - 1)
        mask(bands, self.band_masks, self.band_width, rng)
        mask(times, self.time_masks, int(self.time_share * len(times)), rng)
        return Distortion(times, bands)

    def __call__(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Frames × mel bins, stretched, warped and masked."""
        frames, bins = np.shape(x)
        return self.distortion(frames, bins, rng)(x)


def require_augment(augment: object, corpus: Corpus | None = None) -> None:
    if augment is None:
        return
    if not isinstance(augment, Augment):
        raise WorkbenchError(f"augment must be a wb.Augment(...), got {augment!r:.60}")
    if corpus is None:
        return
    if augment.arguments and corpus.unit != "frames":
        raise WorkbenchError(f"augment is for speech, but {corpus.name} is text")
    if augment.changes_audio and corpus.kind == "features":
        raise WorkbenchError(
            f"speed, noise, reverb and waveform need audio, but {corpus.name} holds stored "
            "features; read its audio instead, or leave those out"
        )


def _numbers(name: str, given: Any, low: float, high: float) -> tuple[float, ...]:
    """One number, or a list of them."""
    values = given if isinstance(given, tuple | list | np.ndarray) and len(given) else [given]
    return tuple(require_between(name, value, low, high) for value in values)


def _require_sounds(name: str, corpus: object) -> None:
    if corpus is None:
        return
    if not isinstance(corpus, Corpus):
        raise WorkbenchError(
            f"{name} must be a corpus, as from wb.read(folder); got {corpus!r:.60}"
        )
    if not (corpus.has_audio and corpus.input_lengths.any()):
        raise WorkbenchError(f"{name} must be a corpus of audio, but {corpus.name} holds none")
    long = corpus.ids[corpus.input_lengths > _LONGEST_RESPONSE].tolist() if name == "reverb" else []
    if long:
        raise WorkbenchError(
            f"reverb must hold impulse responses, but {corpus.name} has clips of over 10 s, such "
            f"as {some(long[:3])}; if those are noises, leave them out"
        )


def _through(function: Callable[..., Any], samples: Floats, rng: np.random.Generator) -> Floats:
    """It gets a copy, so that it may work in place."""
    try:
        with seeded(int(rng.integers(2**32))):  # as libraries of augmentations draw from those
            result = np.asarray(function(samples.copy(), rng))
    except Exception as error:
        raise AugmentError(f"the waveform function failed with {cause_of(error)}") from error
    if result.shape != samples.shape or result.dtype.kind != "f":
        raise AugmentError(
            f"the waveform function got {len(samples):,} samples, and must return as many floats, "
            f"not {result.dtype} of shape {result.shape}; to change lengths, use speed="
        )
    if not is_finite(result):
        raise AugmentError("the waveform function returned NaN, infinity or a huge value")
    return result.astype(np.float32, copy=False)
