"""One point of a sweep, and the id that its history is kept under.

id      = impl "/" pass "/" dtype "/" shape {"/+" feature} {"/" knob}
feature = name ["=" value]    sorted by name; a long value may stand as a digest
knob    = name "=" value      sorted by name; true and false in lower case
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from attnbench.core.feature import Feature
from attnbench.core.values import TARGET_PATTERN, KnobValue

if TYPE_CHECKING:
    import torch

Device = Literal["cuda", "cpu"]
DType = Literal["bf16", "fp16", "fp32", "fp8"]
Pass = Literal["forward", "backward", "both"]
Settings = tuple[tuple[str, KnobValue], ...]

ELEMENT_BYTES: dict[DType, int] = {"bf16": 2, "fp16": 2, "fp32": 4, "fp8": 1}
WARM, SUSTAINED = "warm", "sustained"  # the values of `timing`


@dataclass(frozen=True, kw_only=True)
class Case(ABC):
    """Every value resolved. Each operator has a subclass, with a field for each of its own axes.

    Each feature's axis is an attribute too: `case.softcap` is a number, or None when it is off.
    """

    op: ClassVar[str]
    known_features: ClassVar[Mapping[str, Feature]]

    impl: str
    device: Device
    pass_: Pass = "forward"
    dtype: DType
    knobs: Settings = ()
    features: Settings = ()  # those that are on, sorted by name
    # Of the captured call's tensors, which the id only names. Empty if there are none, or if an
    # old result does not say. What a lengths file or a model's config holds is in the id itself.
    inputs_digest: str = ""
    own_axes: Settings = ()  # of a user's operator, whose case has no field for them

    if not TYPE_CHECKING:  # or a misspelt field would pass the type check

        def __getattr__(self, name: str) -> Any:
            if name in dict(self.own_axes):
                return dict(self.own_axes)[name]
            if name not in self.known_features:
                raise AttributeError(f"a case has no {name!r}")
            return self.axes[name]

    @property
    @abstractmethod
    def shape(self) -> Sequence[str | bool]:
        """Its parts of the id. One that is off is False, so that a new axis orphans no history."""

    @abstractmethod
    def shape_words(self, *, with_lengths: bool) -> Sequence[str | bool]:
        """Its parts of the title."""

    @property
    def size_words(self) -> Sequence[str]:
        """The sizes that the title leaves out."""
        return ()

    def feature(self, name: str) -> Any:
        """None if it is off."""
        return dict(self.features).get(name)

    @property
    def active_features(self) -> Sequence[Feature]:
        return [feature for feature in self.known_features.values() if feature.is_on(self)]

    @property
    def settings(self) -> list[tuple[Feature, KnobValue]]:
        """Each feature with its value. A later release's record may hold one that is unknown."""
        return [(self.known_features.get(name) or Feature(name), on) for name, on in self.features]

    @property
    def functions(self) -> dict[str, str]:
        """The features whose value is a user's module:function."""
        values = {name: str(value) for name, value in self.features}
        return {name: text for name, text in values.items() if re.fullmatch(TARGET_PATTERN, text)}

    @property
    def axes(self) -> dict[str, Any]:
        """By the names that a sweep gives them."""
        fields = {name.rstrip("_"): value for name, value in vars(self).items()}
        del fields["knobs"], fields["features"], fields["inputs_digest"], fields["own_axes"]
        off = {name: each.off for name, each in self.known_features.items()}
        return {"op": self.op} | fields | dict(self.own_axes) | off | dict(self.features)

    @property
    def torch_dtype(self) -> "torch.dtype":
        from attnbench.core.ruler import TORCH_DTYPES

        return TORCH_DTYPES[self.dtype]

    def has_other_inputs(self, other: "Case") -> bool:
        """Whether the two are known to replay different values, whatever their ids say."""
        digests = {self.inputs_digest, other.inputs_digest}
        return len(digests - {""}) == 2

    @property
    def id(self) -> str:
        return "/".join([self.impl, self.problem, *self.knob_words])

    @property
    def problem(self) -> str:
        """The part of the id that says what is computed: cases that share it are peers."""
        tokens = (f"+{feature.token(value)}" for feature, value in self.settings)  # no knob has +
        return _joined("/", self.pass_, self.dtype, *self.shape, *tokens)

    @property
    def choices(self) -> Mapping[str, KnobValue]:
        """The axes that a dashboard offers as filters, by their labels."""
        return dict(self.own_axes)

    @property
    def contender(self) -> str:
        """The implementation with its knobs."""
        return " ".join([self.impl, *self.knob_words])

    @property
    def knob_words(self) -> list[str]:
        return [
            f"{name}={str(value).lower() if isinstance(value, bool) else value}"
            for name, value in sorted(self.knobs)
        ]

    def title(self, *, with_lengths: bool = True) -> str:
        """Such as "forward · bf16 · N=4k · d=128 · softcap 50"."""
        shape = self.shape_words(with_lengths=with_lengths)
        features = (feature.title(value) for feature, value in self.settings)
        return _joined(" · ", self.pass_, self.dtype, *shape, *features)

    @property
    def traits(self) -> list[str]:
        """All that tells its problem from others, a word or two at a time."""
        return [*self.title().split(" · "), *self.size_words]


def _joined(separator: str, *parts: str | bool) -> str:
    return separator.join(part for part in parts if isinstance(part, str))
