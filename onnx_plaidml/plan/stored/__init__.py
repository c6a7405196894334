"""What a later process need not do again: folded constants and compiled segments, in the cache."""
