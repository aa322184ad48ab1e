import faiss

faiss.StandardGpuResources  # noqa: B018  only its GPU build has this
