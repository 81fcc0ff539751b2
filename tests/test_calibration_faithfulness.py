"""A quick part of the calibration of a faithfulness probe's claims."""

import calibration
import numpy as np
from claims import faithfulness


def test_a_probes_intervals_cover_and_heads_that_are_noise_do_not_help():
    rates = list(faithfulness.trials(4, np.random.default_rng(0), "summaries", 25, 0))
    assert len(rates) == 3 and not any(map(calibration.misses_target, rates))
