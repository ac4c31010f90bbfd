"""Small helpers for files, JSON, times, logs and tasks, which every layer may use."""
