"""Signal processing: filterbanks, normalisation, LFR and augmentation."""
