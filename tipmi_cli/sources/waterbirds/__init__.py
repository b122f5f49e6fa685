"""Waterbirds (Sagawa et al. 2019): built from CUB-200-2011 as in appendix D.1, or read ready-made."""
