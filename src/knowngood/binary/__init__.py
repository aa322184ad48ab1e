"""ELF files, loader rules, device code and C++ names, all read without loading anything.

It knows nothing of matrices, cells or causes.
"""
