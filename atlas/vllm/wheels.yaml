torch: ">=2.4"
requires:
  ">=0.9,<0.10": ["transformers<4.54"]
