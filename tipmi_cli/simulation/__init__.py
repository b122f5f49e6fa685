"""The simulation of section 6.4: how L2, TIPMI and MBM bear redundant mediator dimensions."""
