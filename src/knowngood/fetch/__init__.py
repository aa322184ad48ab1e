"""Clients for package indexes, conda-forge, git and container engines, under the user's own settings.

All network traffic starts here. It does not know what the files are for.
"""
