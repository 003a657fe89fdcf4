"""Seeded random graphs, biased towards what each rewrite and fusion matches, or nearly does."""
