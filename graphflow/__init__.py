from graphflow.errors import GraphflowError

__all__ = ["GraphflowError"]
