"""What a build sees and what it leaves: the workspace, its variables, the compiler shims, and the artifacts.

It judges nothing: `cell` runs the build and decides what it proved.
"""
