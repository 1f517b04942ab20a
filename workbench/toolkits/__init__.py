"""Batch settings in and out of Lhotse, NeMo, ESPnet2, SpeechBrain, fairseq and transformers."""
