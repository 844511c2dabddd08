"""The built-in example, reduced so that a fit takes under a second."""

import mpidyn
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.pipeline.mock_batch import run_mock_batch
from mpidyn.runtime.log import open_run_log
from mpidyn.runtime.stop_monitor import StopMonitor

EXAMPLE = mpidyn.INPUTS / "local-mock.toml"
FIXED = {"k": -6.0, "alpha": 0.5, "beta": 0.9, "sigma1": 7.0, "sigma2": 18.0, "sigma3": 40.0}
# 700 stars fill two blocks and part of a third.
SMALL = {"mock.stars": 700, "sampler.chains": 2, "sampler.ess": 100}
SMALL |= {"report": "false", "checks": "false"}
SMALL |= {f"fixed.{name}": value for name, value in FIXED.items()}


def load_small_settings(changes=None):
    return mpidyn.load_settings(EXAMPLE, SMALL | (changes or {}))


def format_small_options(changes=None):
    return [f"--set={key}={value}" for key, value in (SMALL | (changes or {})).items()]


def run_serial_batch(settings, directory, mock_count, with_fits):
    communicator = MpiCommunicator.create_single_rank()
    with open_run_log(console=True) as log:
        arguments = directory, mock_count, with_fits, log, StopMonitor()
        return run_mock_batch(communicator, settings, *arguments)
