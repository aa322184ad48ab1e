"""Renderers for the terminal, Markdown, HTML and JUnit. They return text, and only `pages` writes files.

They show what the results say, and print nothing.
"""
