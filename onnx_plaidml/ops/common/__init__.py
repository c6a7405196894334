"""Checks and formulas that the operators of any domain share."""
