"""Grids: their files, and their expansion into trials."""
