"""Mediator bottleneck models (section 4.2): predict the mediator, then the label from that prediction."""
