"""Results on disk. No other package knows their format, which docs/results.md describes."""
