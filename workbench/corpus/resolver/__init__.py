"""From the fields of any manifest to the standard columns of a corpus. Start at `resolve.py`."""
