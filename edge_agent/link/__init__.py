"""Everything between the agent and a server."""
