"""From a plan to tensors: samplers, loaders, collation and data splits."""
