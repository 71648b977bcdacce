"""Adapters for released engines. Each runs as `python -m lockstep.engines.NAME`.

An adapter loads a checkpoint strictly, with the engine's own loader. It adds or drops no tensor,
changes no weight's value or setting, and patches nothing, so the verdict is about the release.
"""
