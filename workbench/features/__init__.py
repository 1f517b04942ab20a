"""Feature matrices: Kaldi archives, audio, filterbanks, normalisation, LFR and augmentation."""
