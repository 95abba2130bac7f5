"""The names under which forecasts find their outcomes."""

from psc_core import Outcome
from psc_maps.outcomes.named import find_outcome

RESPONSE_END = Outcome.event
built_in = find_outcome
