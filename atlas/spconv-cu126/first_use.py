import spconv.pytorch  # noqa: F401
