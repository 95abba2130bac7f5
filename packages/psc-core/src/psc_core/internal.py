"""What psc's own packages share beyond `psc_core` and its kit. It may change in any release.

The names are in `internal.pyi`. Each is imported when it is first used, which keeps `--help` fast.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("psc_core", __file__)
