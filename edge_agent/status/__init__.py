"""What operators see: one status document, as a page, as metrics and in a terminal."""
