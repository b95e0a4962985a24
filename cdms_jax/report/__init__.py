"""Figures and HTML pages from results. Nothing here fits."""
