"""Every heuristic: which format, which header, which column and which unit."""
