"""What a plugin's author needs beyond `psc_core` itself. `kit.pyi` lists and explains the names."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("psc_core", __file__)
