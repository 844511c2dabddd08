"""Log a running fit's progress, with an estimate of the remaining time."""

import time

from mpidyn.inference.diagnostics import MAX_RHAT
from mpidyn.inference.sampling_loop import RunState
from mpidyn.interfaces import state_keys as keys
from mpidyn.interfaces.sampler import SamplerState, Stage
from mpidyn.pipeline.plan import FitPlan
from mpidyn.runtime.log import format_duration, log_progress, logger


class ProgressReporter:
    def __init__(self, plan: FitPlan, initial: RunState) -> None:
        self._plan, self._previous = plan, initial
        self._start_time, self._start_count = time.monotonic(), initial.draw_count
        self._required_count = 0.0  # draws per chain, extrapolated from the latest diagnostics
        if not initial.state.is_sampling:
            logger.info("Warming up")

    def log_step(self, run: RunState) -> None:
        previous, self._previous, plan = self._previous, run, self._plan
        if not run.state.is_sampling:
            if run.state.is_nuts and not previous.state.is_nuts:
                logger.info(
                    f"Changing to nuts: {plan.sampler_kind} is inefficient on this posterior"
                )
            elif previous.draw_count:
                logger.info(f"The tuning failed its review: dropping {previous.draw_count:,} draws")
            log_progress(f"Warm-up: {_describe_warmup(run.state)}")
        elif not previous.state.is_sampling:
            self._start_time, self._start_count, self._required_count = time.monotonic(), 0, 0.0
            kind = "nuts" if run.state.is_nuts else plan.sampler_kind
            logger.info(
                f"Sampling: {plan.chain_count} chains to an ESS of {plan.target_ess:,} by {kind}"
            )
        elif run.diagnostics is not previous.diagnostics and run.diagnostics:
            self._log_diagnostics(run)
        elif run.draw_count > self._start_count:
            message = f"{run.draw_count:,} draws, {self._format_time_left(run)}"
            log_progress(message, run.draw_count / self._estimate_final_count(run))

    def _log_diagnostics(self, run: RunState) -> None:
        rhat = max(d.rhat for d in run.diagnostics.values())
        ess = min(min(d.ess_bulk, d.ess_tail) for d in run.diagnostics.values())
        growth = {  # R-hat − 1 falls as 1 / draws
            name: max(d.compute_shortfall(self._plan.target_ess), (d.rhat - 1) / (MAX_RHAT - 1))
            for name, d in run.diagnostics.items()
        }
        slowest = max(growth, key=growth.__getitem__)
        self._required_count = run.draw_count * min(growth[slowest], self._plan.target_ess)
        line = f"{run.draw_count:,} draws per chain: R-hat {rhat:.3f}, ESS {ess:,.0f}"
        line += f" (slowest: {slowest})"
        has_rate = not run.is_finished and run.draw_count > self._start_count
        logger.info(f"{line}; {self._format_time_left(run)}" if has_rate else line)

    def _estimate_final_count(self, run: RunState) -> float:
        """Return the draws per chain at convergence, which may exceed `max_draws`."""
        return max(self._required_count, run.next_check, run.draw_count)

    def _format_time_left(self, run: RunState) -> str:
        draw_seconds = (time.monotonic() - self._start_time) / (run.draw_count - self._start_count)
        seconds = (self._estimate_final_count(run) - run.draw_count) * draw_seconds
        text = f"{'about' if self._required_count else 'at least'} {format_duration(seconds)} left"
        if self._required_count > self._plan.max_draws:
            return f"{text} to converge, but sampler.max_draws will stop the run first"
        return text


def _describe_warmup(state: SamplerState) -> str:
    tuning, description = state.tuning, state.stage.description
    if state.stage == Stage.TEMPERING:
        return f"{description}, inverse temperature {tuning[keys.INVERSE_TEMPERATURE]:.2g} of 1"
    if state.stage == Stage.PROPOSAL_TUNING:
        return f"{description}, round {tuning[keys.ROUND_COUNT] + 1}"
    if state.stage == Stage.MAXIMISATION:
        return f"{description}, start {len(tuning[keys.MAXIMA]) + 1}"
    if keys.WINDOW in tuning:
        draw_count, length = tuning[keys.WINDOW].shape[1], tuning[keys.WINDOW_LENGTH]
        return f"{description}, {draw_count} draws of a window of {length}"
    if keys.BURN_IN_HISTORY in tuning:
        return f"{description}, step {len(tuning[keys.BURN_IN_HISTORY]) + 1}"
    return description
