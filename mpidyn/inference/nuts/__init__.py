"""`nuts`: the No-U-Turn sampler, with its start and its adaptation."""
