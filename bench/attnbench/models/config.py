"""Typed access to a config's keys, with errors that name the key."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

BY_HAND = "write the axes (heads, kv_heads, head_dim, ...) by hand"
LARGEST = 2**31


@dataclass(frozen=True)
class Config:
    """An omitted key takes its default, as in transformers. A null one does not."""

    values: Mapping[str, Any]
    prefix: str = ""  # where `values` lies in the file, such as "text_config."
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # What this model type calls a key, by precedence. No names: it has no such setting.
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def get(self, key: str) -> Any:
        name = self._name(key)
        return self.values[name] if name else self.defaults.get(key)

    def count(self, key: str, least: int = 1, most: int = LARGEST) -> int:
        value = self.get(key)
        if type(value) is not int or not least <= value <= most:
            raise self.invalid(key, f"a whole number from {least} to {most}")
        return value

    def optional_count(self, key: str) -> int | None:
        return None if self.get(key) is None else self.count(key)

    def number(self, key: str) -> float:
        value = self.get(key)
        if type(value) not in (int, float) or not 0 < value <= LARGEST:
            raise self.invalid(key, "a positive number")
        return float(value)

    def optional_number(self, key: str) -> float | None:
        return None if self.get(key) is None else self.number(key)

    def flag(self, key: str) -> bool:
        value = self.get(key)
        if not isinstance(value, bool | None):
            raise self.invalid(key, "true or false")
        return bool(value)

    def section(self, key: str) -> "Config":
        value = self.get(key)
        if not isinstance(value, dict | None):
            raise self.invalid(key, "a JSON object")
        return Config(value or {}, f"{self.prefix}{key}.")

    def holder_of(self, dotted_key: str) -> tuple["Config", str]:
        section, _, key = dotted_key.rpartition(".")
        return self.section(section) if section else self, key

    def invalid(self, key: str, expected: str) -> ValueError:
        return ValueError(
            f"{self._quote(key)}, but must be {expected}; correct the file, or {BY_HAND}"
        )

    def unsupported(self, key: str, reason: str) -> ValueError:
        return ValueError(f"{self._quote(key)}: {reason}; {BY_HAND}")

    def _name(self, key: str) -> str | None:
        return next((name for name in self.names.get(key, (key,)) if name in self.values), None)

    def _quote(self, key: str) -> str:
        name = self._name(key)
        if name is None and key not in self.defaults:
            return f"{self.prefix}{key} is missing"
        text = json.dumps(self.get(key))
        return f"{self.prefix}{name or key} is {text if len(text) <= 60 else text[:57] + '...'}"
