"""Trains an int8 logistic model from a labelled table."""
