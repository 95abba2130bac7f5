from .horizon import probe_horizon as probe_horizon
from .probing import probe as probe
from .running import run_study as run_study
