"""Knee X-rays from the Osteoarthritis Initiative, with joint space widths as the mediator (appendix D.3)."""
