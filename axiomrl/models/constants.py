"""Numbers that several parts of a policy share."""

import math

NORMALIZED_LIMIT = 10
# Finite, so that a final row's empty mask gives a uniform choice and not NaN.
FORBIDDEN_LOGIT = -1e9
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
LOG_STD_RANGE = (-20, 2)  # of a squashed Gaussian
NORM_EPSILON = 1e-5  # under a layer norm's root
