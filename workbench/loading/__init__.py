"""From a plan to tensors: samplers, loaders and collators."""
