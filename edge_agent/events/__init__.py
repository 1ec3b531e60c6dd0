"""What is worth telling a person. These state machines have no I/O and no clock."""
