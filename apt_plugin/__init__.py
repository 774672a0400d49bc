"""APT: targeted perturbations that transfer between image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from apt_plugin.models.loading import Classifier, load_model
    from apt_plugin.torchattacks import APT

__all__ = ["APT", "Classifier", "load_model"]
_HOMES = {"APT": "torchattacks", "Classifier": "models.loading", "load_model": "models.loading"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `apt-attack --help` does not wait for PyTorch.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
