"""Serve a Python inference engine to `lockstep check`: subclass `Engine`, then call `serve`."""

from .engine import Engine
from .server import serve

__version__ = "0.1.0"
__all__ = ["Engine", "serve"]
