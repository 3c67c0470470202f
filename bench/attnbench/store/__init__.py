"""The stored truth: append-only records, their form for asv, and saved runs."""
