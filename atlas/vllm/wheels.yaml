torch: ">=2.4"
requires:
  ">=0.9,<0.10": ["transformers<4.54"]
  # These import with transformers 5, and then load no tokenizer: it has dropped all_special_tokens_extended.
  "<0.9": ["transformers<5"]
  ">=0.10,<0.12": ["transformers<5"]
