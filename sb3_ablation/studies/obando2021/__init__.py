"""Obando-Ceron and Castro (2021): Revisiting Rainbow, on classic control."""
