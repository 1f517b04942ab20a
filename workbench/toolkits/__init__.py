"""Batch settings in and out of Lhotse, NeMo, ESPnet2, SpeechBrain and fairseq."""
