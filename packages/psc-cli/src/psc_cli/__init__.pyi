from .running import run_study as run_study
