"""Time candidate schedules on the device itself, and remember the winners."""
