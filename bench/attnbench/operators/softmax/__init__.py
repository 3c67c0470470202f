"""Softmax attention: its cases, features, inputs, reference, cost and peers."""
