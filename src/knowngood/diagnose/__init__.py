"""From missing symbols and log text to findings, for a cell, `check` and `explain` alike.

It runs nothing, knows no matrix, and gives no verdict.
"""
