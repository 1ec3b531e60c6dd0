"""How text, tables, options, traces and the server's messages are written down."""
