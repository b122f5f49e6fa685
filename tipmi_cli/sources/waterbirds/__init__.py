"""Waterbirds (Sagawa et al. 2019): built from CUB-200-2011 as in appendix D.1, or read ready-made."""

from tipmi_cli.sources.waterbirds.source import waterbirds_source

__all__ = ["waterbirds_source"]
