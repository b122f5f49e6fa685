"""Scores under shift, and the tables, figures and report made from them."""
