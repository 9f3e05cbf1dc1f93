"""The choices that are passed as strings."""

from enum import StrEnum


class Backend(StrEnum):
    """Which kind of hardware runs a runtime's tasks."""

    CUDA = "cuda"
    HOST = "host"


class Priority(StrEnum):
    """How urgent a flow's work is, beside that of other flows."""

    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"


class Waiting(StrEnum):
    """How a runtime trades the latency of a wait against CPU time."""

    BALANCED = "balanced"
    LOWEST_LATENCY = "lowest_latency"
    LOWEST_CPU = "lowest_cpu"
