"""Bytes on disk: text lines, audio and Kaldi matrices. It knows nothing of corpora."""
