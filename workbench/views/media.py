"""An item as a spectrogram and as sound."""

import io
import wave

import numpy as np
from matplotlib import colormaps
from PIL import Image

from workbench.views.chart import Numbers

#: A browser needs no more of a recording to judge it by.
MOST_SECONDS = 60
_RATE = 16_000
_MOST_COLUMNS = 3000


def spectrogram(x: Numbers, like: Numbers | None = None) -> bytes:
    """Frames × features as a PNG, low features at the bottom, on the colour scale of `like`."""
    x = np.nan_to_num(x) if x.size else np.zeros((1, 1))
    low, high = np.quantile(x if like is None else np.nan_to_num(like), [0.02, 0.999])
    levels = np.clip((x.T[::-1] - low) / (high - low or 1), 0, 1) * 255
    picture = Image.fromarray(levels.astype(np.uint8))
    if picture.width > _MOST_COLUMNS:
        picture = picture.resize((_MOST_COLUMNS, picture.height), Image.Resampling.BOX)
    picture.putpalette(colormaps["magma"](np.arange(256), bytes=True)[:, :3].tobytes())
    buffer = io.BytesIO()
    picture.save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def sound(samples: Numbers) -> bytes:
    """The first minute of mono samples at 16 kHz, as a WAV file."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, _RATE, 0, "NONE", ""))
        scaled = np.clip(samples[: MOST_SECONDS * _RATE], -1, 1) * 32767
        file.writeframes(scaled.astype(np.int16).tobytes())
    return buffer.getvalue()
