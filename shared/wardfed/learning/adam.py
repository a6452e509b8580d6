"""The settings of Adam that both algorithms share."""

BETA2 = 0.999


def adam_epsilon(noise_deviation: float) -> float:
    """Twice the gradient's noise. Plain Adam would step as far on pure noise as on a clear signal."""
    return 2 * noise_deviation + 1e-8
