"""What a package of stages is built from, beyond `psc_core` itself. The names are in `kit.pyi`.

psc's own packages import these two modules and no other of the core, so a plugin can do all that
they do.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("psc_core", __file__)
