"""Registered hparams sets and grids. Each is a function that returns the settings it changes."""

from . import grids, papers, tensor2tensor

__all__ = ["grids", "papers", "tensor2tensor"]
