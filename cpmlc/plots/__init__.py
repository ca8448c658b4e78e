"""Pictures of solutions and repairs. Each function returns the matplotlib axes that it drew on."""

import lazy_loader

# A name of __init__.pyi loads its module on first use, so that a picture loads only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
