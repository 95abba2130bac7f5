"""The grader under its name for forecasts."""
