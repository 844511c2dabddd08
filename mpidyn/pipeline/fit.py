"""Sample one fit until it finishes or must stop, with checkpoints, and write its results."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mpidyn.inference.posterior import Posterior
from mpidyn.inference.sampling_loop import RunState, SamplingLoop
from mpidyn.interfaces.communicator import StepCancelled
from mpidyn.interfaces.result import FitResult
from mpidyn.parallel.mpi_communicator import MpiCommunicator
from mpidyn.parallel.root_value import RootValue
from mpidyn.pipeline.fit_session import FitSession
from mpidyn.pipeline.progress import ProgressReporter
from mpidyn.pipeline.star_results import compute_star_results
from mpidyn.runtime.log import logger
from mpidyn.storage.checkpoint import Checkpoint, save_checkpoint


class FitOutput(NamedTuple):
    result: RootValue[FitResult]  # with its checks pending
    run: RunState
    posterior: Posterior


def run_fit(session: FitSession) -> FitOutput:
    """Collective. A fit that stops early writes a checkpoint and no results."""
    job, plan, setup = session.job, session.plan, session.setup
    posterior = plan.build_posterior(setup.shard, job.communicator, setup.tables)
    loop = plan.build_loop(posterior)
    if job.use_pool:
        from mpidyn.pipeline.chain_pool import ChainPool

        pool = ChainPool(job.communicator, plan, setup.shard, job.stop_monitor)
        loop = replace(loop, advance_chains=pool.draw_samples)
    run = _run_sampling_loop(session, loop, _get_initial_state(session, loop))
    stars = None
    if run.is_finished and (draws := loop.get_reported_draws(run)):
        stars = compute_star_results(session, posterior, run.state.quadrature, draws)
    if job.communicator.is_root:
        from mpidyn.pipeline.fit_output import write_results
    result = session.fit_input.map_value(lambda _: write_results(session, loop, run, stars))
    return FitOutput(result, run, posterior)


def _get_initial_state(session: FitSession, loop: SamplingLoop) -> RunState:
    if not (checkpoint := session.checkpoint):
        return RunState(loop.sampler.create_initial_state())
    session.timer.add_previous_timings(checkpoint.timings)
    run = RunState(checkpoint.state, checkpoint.draws, checkpoint.next_check)
    position = f"{run.draw_count:,} draws per chain" if run.state.is_sampling else "warm-up"
    logger.info(f"Resuming from the checkpoint, at {position}")
    return run


def _run_sampling_loop(session: FitSession, loop: SamplingLoop, run: RunState) -> RunState:
    """Advance `run` until it finishes or must stop. Checkpoint and return its last state."""
    communicator, monitor, timer = session.job.communicator, session.job.stop_monitor, session.timer
    progress, steps = ProgressReporter(session.plan, run), loop.iterate_steps(run)
    timer.record_phase("setup")
    try:
        with communicator.cancel_when(monitor.is_stop_requested):
            for run in steps:
                timer.record_phase(run.phase)
                # The root rank holds the whole state, unless latent values are sharded.
                can_save = communicator.is_root and (communicator.size == 1 or not run.state.stars)
                save = partial(_save_from_watchdog, session, loop, run)
                monitor.set_pending_checkpoint(save if can_save else None)
                progress.log_step(run)
                session.job.on_step()
                session.setup.evict_other_tables(run.state.quadrature)
                if run.is_finished:
                    break
                decision = monitor.decide_stop(communicator, session.plan.checkpoint_interval)
                if decision.stop_reason:
                    break
                if decision.is_checkpoint_due:
                    _save_progress(session, loop, run)
    except StepCancelled:  # steps are pure, so `run` is still the last completed state
        timer.record_phase("sampling" if run.state.is_sampling else "warmup")
        decision = monitor.decide_stop(communicator)
    finally:
        monitor.set_pending_checkpoint(None)
    _save_progress(session, loop, run)
    if not run.is_finished:
        logger.info(f"Stopped by {decision.stop_reason}. The same command resumes from here")
    return run


def _save_progress(session: FitSession, loop: SamplingLoop, run: RunState) -> None:
    with session.job.stop_monitor.time_checkpoint():
        _write_checkpoint(session.job.communicator, session, loop, run)
        session.setup.save_file(run.state.quadrature)
    session.timer.record_phase("checkpoints")
    if not run.is_finished:
        logger.info("Checkpoint written")


def _save_from_watchdog(session: FitSession, loop: SamplingLoop, run: RunState) -> None:
    """Called on the root rank's watchdog thread, while the main thread is in the next step."""
    _write_checkpoint(MpiCommunicator.create_single_rank(), session, loop, run)
    logger.info("Checkpoint written")


def _write_checkpoint(
    communicator: MpiCommunicator, session: FitSession, loop: SamplingLoop, run: RunState
) -> None:
    summary = session.setup.summary
    checkpoint = Checkpoint(
        run.state,
        run.draws,
        session.fingerprint,
        run.next_check,
        session.timer.seconds,
        final_draw_count=loop.get_reported_count(run) if run.is_finished else None,
        cuts=summary.cuts if summary else (),
        notes=summary.notes if summary else (),
    )
    save_checkpoint(communicator, session.job.output_directory, checkpoint, session.draw_writer)
