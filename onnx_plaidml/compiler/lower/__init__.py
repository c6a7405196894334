"""From Tile to stages: rewrites, fusion and formulas."""
