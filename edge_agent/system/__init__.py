"""What both programs need of the machine: sockets, tokens, the log and systemd."""
