"""Runs recurrent networks, in this process or on a gruve server. NumPy arrays go in and out."""

from gruve._asyncio import AsyncClient, AsyncModel, AsyncSession, AsyncSessionGroup
from gruve._blocking import Client, Model, Session, SessionGroup, load
from gruve._errors import Error, GroupError
from gruve._info import ModelInfo, SessionInfo, TensorInfo

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncModel",
    "AsyncSession",
    "AsyncSessionGroup",
    "Client",
    "Error",
    "GroupError",
    "Model",
    "ModelInfo",
    "Session",
    "SessionGroup",
    "SessionInfo",
    "TensorInfo",
    "load",
]
