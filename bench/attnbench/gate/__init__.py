"""The merge gate: what it compares, its decision, and its reports."""
