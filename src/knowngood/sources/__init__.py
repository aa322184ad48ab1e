"""From a folder, a git ref or a published release to a snapshot: a list of files with a fingerprint.

It reads a project's files, and never runs them.
"""
