torch: ">=2.4"
requires:
  "<0.13": ["transformers<5"] # these are for old torches, with which the newest transformers loads no model
