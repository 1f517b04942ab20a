from costs.conftest import known, speech

__all__ = ["known", "speech"]
