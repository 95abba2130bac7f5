from .evaluating import evaluate as evaluate
from .querying import query as query
from .report.page import write_report as write_report
