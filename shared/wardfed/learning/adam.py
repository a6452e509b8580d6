"""The settings of Adam that both algorithms share."""

BETA2 = 0.999


def adam_epsilon(noise_deviation: float) -> float:
    """Returns Adam's epsilon, which is twice the standard deviation of the gradient's noise.

    Plain Adam would step as far on pure noise as on a clear signal.
    """
    return 2 * noise_deviation + 1e-8
