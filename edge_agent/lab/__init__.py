"""Replay of recorded traces: what each policy and price would have cost. No model is loaded."""
