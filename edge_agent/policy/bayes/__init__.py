"""`hi-bayes`, the default policy. docs/hi-bayes.md explains how its parts fit together."""

from edge_agent.policy.bayes.policy import HiBayes

__all__ = ["HiBayes"]
