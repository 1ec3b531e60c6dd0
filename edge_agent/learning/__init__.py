"""Learns what to say from the answers that were paid for. No I/O, no clock, NumPy only."""
