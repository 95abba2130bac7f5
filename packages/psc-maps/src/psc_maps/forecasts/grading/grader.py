"""The check of gold answers."""

from psc_maps.outcomes.grading.grader import check_gold as check_gold
