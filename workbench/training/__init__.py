"""From a job to trained weights: the loop, and one update."""
