"""From each method's output on each example to estimates and contrasts, with their intervals."""
