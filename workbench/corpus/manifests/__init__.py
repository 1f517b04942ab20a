"""What all formats share: a manifest's columns, its paths, and building the corpus."""
