torch: ">=2.4"
