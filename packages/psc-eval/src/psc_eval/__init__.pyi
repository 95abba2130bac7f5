from .results import Results as Results
from .sql import query as query
from .stages import evaluate as evaluate
from .stages import write_report as write_report
from .workbench.plan import serve as serve
