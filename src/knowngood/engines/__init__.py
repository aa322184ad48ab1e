"""What runs a cell's commands: `protocol.Engine`, in a container, in a sandbox or on the host.

An engine is given a command and its mounts. It knows no layers, stages or results.
"""
