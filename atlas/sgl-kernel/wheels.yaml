torch: ">=2.4"
note: it needs libnuma from your distribution
