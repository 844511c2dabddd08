import numpy as np
from threadpoolctl import threadpool_limits

import mpidyn
from mpidyn.pipeline.mock_catalogue import provide_catalogue
from mpidyn.pipeline.serial_fit import fit_serially


def test_draws_are_independent_of_the_blas_thread_count():
    changes = {"mock.stars": 600, "sampler.ess": 100}
    with provide_catalogue(
        mpidyn.load_settings(mpidyn.INPUTS / "local-mock.toml", changes)
    ) as settings:
        draws = []
        for thread_count in (1, 2):
            with threadpool_limits(thread_count):
                draws.append(fit_serially(settings).posterior)
    np.testing.assert_equal(*draws)
