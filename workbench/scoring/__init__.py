"""What lies behind a score: errors item by item, scores by group, and two runs compared."""
