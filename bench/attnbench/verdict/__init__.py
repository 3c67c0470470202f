"""Whether figures differ, and who the best peer is. Pure functions; all else only shows them.

Two sides that took turns are judged by `paired`, and any other two figures by `unpaired`.
"""
