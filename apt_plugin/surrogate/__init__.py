"""The fast gradient path: input gradients of a user's model, which stays as it was."""

from apt_plugin.surrogate.borrow import borrowed
from apt_plugin.surrogate.gradient import Surrogate

__all__ = ["Surrogate", "borrowed"]
