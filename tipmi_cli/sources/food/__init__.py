"""Amazon Fine Food Reviews (McAuley and Leskovec 2013), prepared as in appendix D.2."""

from tipmi_cli.sources.food.source import food_source
from tipmi_cli.sources.food.text import clean_review

__all__ = ["clean_review", "food_source"]
