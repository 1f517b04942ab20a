"""Optimisers."""

import torch
from torch import nn

from workbench.config.schema import Optimizer


def build_optimizer(model: nn.Module, config: Optimizer) -> torch.optim.Optimizer:
    """The loop sets the learning rate before every update."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if config.kind == "SGD":
        return torch.optim.SGD(weights, 1e-3, config.momentum, weight_decay=config.weight_decay)
    build = torch.optim.AdamW if config.kind == "AdamW" else torch.optim.Adam
    return build(weights, 1e-3, config.betas, config.eps, config.weight_decay, fused=True)
