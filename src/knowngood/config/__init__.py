"""matrix.yaml to a typed config, with errors that give the line; and what a selector or a range matches.

It asks no index: which versions exist is for `plan` to find out.
"""
