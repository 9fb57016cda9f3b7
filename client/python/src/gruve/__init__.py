"""The client of gruve, a gRPC server for recurrent networks. NumPy arrays go in and out."""

from gruve._asyncio import AsyncClient, AsyncSession, AsyncSessionGroup
from gruve._blocking import Client, Session, SessionGroup
from gruve._errors import Error, GroupError
from gruve._info import ModelInfo, SessionInfo, TensorInfo

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "AsyncSessionGroup",
    "Client",
    "Error",
    "GroupError",
    "ModelInfo",
    "Session",
    "SessionGroup",
    "SessionInfo",
    "TensorInfo",
]
