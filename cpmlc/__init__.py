"""Make a classifier's decisions obey stated constraints at the least cost, and prove it."""

import lazy_loader

from cpmlc import moved

__version__ = "0.1.0"

# A name of __init__.pyi loads its module on first use, so that this import loads no solver.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

moved.register()
