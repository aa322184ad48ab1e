"""What we ship about released versions: facts with their sources, and the symbol index.

It downloads nothing. `diagnose.index_builder` makes the index.
"""
