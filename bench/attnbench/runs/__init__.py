"""What `run` measured: its saved form, its tables, and how two runs differ."""
