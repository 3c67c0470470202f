"""Operators that are given by their inputs and a plain reference: users' own, and built-in ones."""
