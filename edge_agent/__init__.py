"""Classify on the device, and learn when asking a bigger model is worth the price."""
