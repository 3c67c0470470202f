"""The attention layers of real models: presets, and any Hugging Face config.json."""

from .files import read_model
from .layer import Layer, Model
from .presets import PRESETS

__all__ = ["PRESETS", "Layer", "Model", "read_model"]
