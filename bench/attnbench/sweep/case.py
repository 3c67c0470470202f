"""The name under which users import `Case`."""

from attnbench.workload.case import Case

__all__ = ["Case"]
