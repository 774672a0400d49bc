"""APT: targeted perturbations that transfer between image classifiers."""

import lazy_loader

# So that `apt-attack --help` does not wait for PyTorch. The names are in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
