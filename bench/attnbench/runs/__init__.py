"""What `run` measured: its tables, and how two runs differ."""
