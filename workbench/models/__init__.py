"""Speech, language and translation models, and their searches."""
