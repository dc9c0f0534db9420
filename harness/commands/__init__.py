"""The commands behind the command line. Each returns an exit status."""
