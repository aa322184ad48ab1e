torch: ">=2.4"
requires_with_torch:
  "<2.6": ["transformers<5"] # the newest transformers ignores these torches, and then loads no model
