"""Serve a Python inference engine to `lockstep check`: subclass `Engine`, then call `serve`."""

from .engine import Engine
from .server import serve

__all__ = ["Engine", "serve"]
