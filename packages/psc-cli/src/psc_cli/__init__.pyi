from .probes.two_topic import probe as probe
from .stages import probe_horizon as probe_horizon
from .stages import run_study as run_study
