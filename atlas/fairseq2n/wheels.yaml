torch: ">=2.4"
conda: [libsndfile]
