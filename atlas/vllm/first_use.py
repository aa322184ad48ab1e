from vllm import LLM  # noqa: F401  newer releases import their engine only now
