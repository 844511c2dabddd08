"""The root rank's list of a run's auxiliary fits: it schedules them and collects their results."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mpidyn.errors import InputError
from mpidyn.interfaces.result import AuxiliaryFit, Estimate, FitResult
from mpidyn.interfaces.sampler import has_excess_divergences
from mpidyn.numerics.arrays import Array
from mpidyn.parallel.task_pool import TaskPool
from mpidyn.pipeline import auxiliary_settings
from mpidyn.pipeline.auxiliary_task import AuxiliaryTask, TaskStatus, prepare_task, run_task
from mpidyn.pipeline.fit_input import FitInput
from mpidyn.pipeline.task_batch import TaskBatch
from mpidyn.runtime.log import logger
from mpidyn.storage.output_directory import SAMPLE_FITS_NAME, VARIANT_FITS_NAME


@dataclass(frozen=True)
class AuxiliaryPlan:
    samples: dict[str, AuxiliaryTask]
    variants: dict[str, AuxiliaryTask]
    statuses: tuple[TaskStatus, ...] = ()  # of the first `tasks`; a stop leaves the rest unprepared

    @classmethod
    def from_input(cls, fit_input: FitInput) -> Self:
        directory, data_files = fit_input.output_directory.resolve(), fit_input.data_files
        samples, variants = {}, {}
        for name, settings in auxiliary_settings.build_sample_settings(fit_input.settings).items():
            path = directory / SAMPLE_FITS_NAME / name
            samples[name] = AuxiliaryTask(f"sample {name}", settings, path, data_files)
        for name, settings in auxiliary_settings.build_variant_settings(fit_input.settings).items():
            path = directory / VARIANT_FITS_NAME / auxiliary_settings.get_directory_name(name)
            variants[name] = AuxiliaryTask(f"variant {name}", settings, path, data_files)
        return cls(samples, variants)

    @property
    def tasks(self) -> list[AuxiliaryTask]:
        return [*self.variants.values(), *self.samples.values()]  # the longest first

    def prepare_tasks(self, batch: TaskBatch, pool: TaskPool) -> Self:
        logger.info(f"Preparing the auxiliary fits: {', '.join(t.title for t in self.tasks)}")
        statuses = batch.run_tasks(pool, prepare_task, self.tasks, "auxiliary fits prepared")
        return replace(self, statuses=tuple(statuses[i] for i in sorted(statuses)))

    def report_statuses(self) -> None:
        """Log the tasks' messages, and raise InputError for the first invalid task."""
        for status in self.statuses:
            if status.error:
                raise InputError(status.error)
            if status.message:
                logger.info(status.message)

    def run_tasks(self, batch: TaskBatch, pool: TaskPool) -> bool:
        """Run the incomplete fits, and return whether all are now complete."""
        pending = [t for t, s in zip(self.tasks, self.statuses, strict=False) if not s.is_complete]
        done_count, task_count = len(self.statuses) - len(pending), len(self.tasks)
        logger.info(f"Auxiliary fits: {done_count} done, and {task_count - done_count} to do")
        finished = batch.run_tasks(pool, run_task, pending, "auxiliary fits")
        return done_count + sum(finished.values()) == task_count

    def collect_results(
        self, main: FitResult, draw_count: int
    ) -> tuple[FitResult, dict[str, Array]]:
        """Return `main` with its auxiliary fits, and each sample's draws in its free parameters."""
        sample_fits, sample_draws, variants = {}, {}, {}
        for index, (sample, task) in enumerate(self.samples.items()):
            result = task.read_result()
            names = auxiliary_settings.map_sample_parameter_names(main.settings, index)
            joint_names = {name: joint_name for joint_name, name in names.items()}
            quantities = {joint_names.get(name, name): q for name, q in result.quantities.items()}
            sample_fits[sample] = _summarise_fit(result, quantities)
            points = result.points(draw_count)
            joint_points = np.repeat(main.points(1), len(points), axis=0)
            for name, column in zip(result.space.names, points.T, strict=True):
                joint_points[:, main.space.names.index(joint_names[name])] = column
            sample_draws[sample] = main.space.extract_free_values(joint_points)
        for name, task in self.variants.items():
            result = task.read_result()
            variants[name] = _summarise_fit(result, result.select_comparable(main))
        return replace(main, own_fits=sample_fits, variants=variants), sample_draws


def _summarise_fit(result: FitResult, quantities: dict[str, Estimate]) -> AuxiliaryFit:
    flags = result.quadrature.converged, has_excess_divergences(result.stats)
    return AuxiliaryFit(result.converged, result.cuts[-1].stars, quantities, *flags)
