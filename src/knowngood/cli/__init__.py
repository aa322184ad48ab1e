"""One module for each command: it parses options, calls the library, prints, and returns an exit status.

Nothing else prints or exits, and nothing here decides anything about a cell.
"""
