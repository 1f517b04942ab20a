"""The 16-bit type that a config asks for."""

import torch

from workbench.config.schema import Config


def half_type(config: Config, device: torch.device) -> torch.dtype | None:
    """ "mixed" is whatever is quickest: bf16 on a GPU that has it, else fp16, and fp32 on a CPU."""
    if config.precision == "mixed" and device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(config.precision)
