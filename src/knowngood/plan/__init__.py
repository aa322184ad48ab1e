"""From a config to cells with exact layers: expansion, the rules that say `unsupported`, and the lock.

It may ask indexes and read the source. It installs and builds nothing, and knows no results.
"""
