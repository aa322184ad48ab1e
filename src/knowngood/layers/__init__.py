"""Components as immutable folders: `spec` says what one is made from, `provision` installs it, `cache` keeps it.

There is one provider for each origin. It knows no cells, and does not choose versions.
"""
