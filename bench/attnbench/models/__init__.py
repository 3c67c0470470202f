"""The attention layers of real models: presets, and any Hugging Face config.json."""

from .files import read_model
from .hub import fetch_config, is_hub_name
from .layer import AnyLayer, Layer, Model
from .presets import PRESETS

__all__ = ["PRESETS", "AnyLayer", "Layer", "Model", "fetch_config", "is_hub_name", "read_model"]
