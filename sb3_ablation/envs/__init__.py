"""Making environments, and the ones that this package adds."""
