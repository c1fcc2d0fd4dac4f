"""Reports: what `analysis` finds, as sentences, figures and tables."""
