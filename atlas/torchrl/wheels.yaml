torch: ">=2.4"
requires:
  "<0.6": ["tensordict<0.6"]
