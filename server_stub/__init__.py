"""The server that agents offload to."""
