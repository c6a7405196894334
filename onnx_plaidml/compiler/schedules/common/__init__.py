"""The schedules, and the parts of schedules, that serve any processor."""
