"""One module per command. No command module imports another."""
