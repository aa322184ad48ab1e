"""Maintains the atlas, our results for published packages. `refresh` takes them in turn.

`results/atlas.py` reads what this package stores.
"""
