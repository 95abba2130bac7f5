"""The experiments on where and when the plan forms."""
