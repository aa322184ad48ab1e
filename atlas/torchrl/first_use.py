import torchrl._torchrl  # noqa: F401  the package only warns if this does not load
