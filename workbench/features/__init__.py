"""Signal processing: filterbanks, normalisation, LFR and changes of speed."""
