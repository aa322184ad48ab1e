"""Stored results: the output folder, its history, and the answers that can be read from it.

It knows no plan, and runs nothing.
"""
