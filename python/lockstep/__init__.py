"""Serve a Python inference engine to `lockstep check`: subclass `Engine`, then call `serve`."""

from .cacheless import serve_cacheless
from .engine import BatchEntry, Engine, Generated
from .server import serve
from .session import RefusedError

__version__ = "0.1.0"
__all__ = ["BatchEntry", "Engine", "Generated", "RefusedError", "serve", "serve_cacheless"]
