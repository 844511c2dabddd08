"""The types and protocols that models, samplers and the pipeline exchange."""
