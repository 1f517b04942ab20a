"""An item as a spectrogram and as sound."""

import io

import numpy as np
import soundfile
from matplotlib import colormaps
from PIL import Image

from workbench.units import SAMPLE_RATE
from workbench.views.chart import Numbers

#: A browser needs no more of a recording to judge it by.
MOST_SECONDS = 60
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


def wav(samples: Numbers) -> bytes:
    """The first minute of mono samples at 16 kHz."""
    buffer = io.BytesIO()
    scaled = np.clip(samples[: MOST_SECONDS * SAMPLE_RATE], -1, 1) * 32767
    soundfile.write(buffer, scaled.astype(np.int16), SAMPLE_RATE, format="WAV")
    return buffer.getvalue()
