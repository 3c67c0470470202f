"""Paired runs of two versions and their statistics, for the gate, bisect and tune."""
