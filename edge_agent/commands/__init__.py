"""The commands of `edge-agent`. Each parses its options, calls the library and prints."""
