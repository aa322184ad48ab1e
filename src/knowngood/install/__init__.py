"""Carrying a plan out: find or build each wheel, prove it in a copy of the environment, and only then apply it."""
