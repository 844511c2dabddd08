"""The OB-star cuts of Li & Binney."""
