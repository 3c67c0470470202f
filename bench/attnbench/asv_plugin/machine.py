"""The machine that results are filed under: found out, where asv would ask."""

from typing import Self

from asv.machine import Machine

from attnbench.core.results import Environment
from attnbench.measure.environment import name_this_machine, probe_environment


class ProbedMachine(Machine):
    @classmethod
    def load(cls, machine_name: str | None = None, **_: object) -> Self:
        machine = cls()
        name = name_this_machine(machine_name)
        machine.__dict__.update(describe_machine(name, probe_environment()))
        return machine


def describe_machine(name: str, environment: Environment) -> dict[str, str]:
    """asv starts a new series when any of these changes, so there are few."""
    return {"machine": name, "device": environment.gpu or environment.cpu}
