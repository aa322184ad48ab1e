"""Porting a source to the toolchains that it fails on. `loop.find_port` tells the story.

A recipe only proposes an edit. Nothing is handed over that a real build has not proved.
"""
