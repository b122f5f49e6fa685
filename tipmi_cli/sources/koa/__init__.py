"""Knee X-rays from the Osteoarthritis Initiative, with joint space widths as the mediator (appendix D.3)."""

from tipmi_cli.sources.koa.source import koa_source

__all__ = ["koa_source"]
