"""From a config and data to a job, without torch and before any rank starts."""
