"""Whether a run has learned, in plain words, and what to try if it has not."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from reverie.names import counted
from reverie.report import evidence
from reverie.report.evidence import History, Predictions
from reverie.runs.progress import short_number

Answer = Literal["Yes", "No", "Too early to tell", "Cannot tell", "Not needed"]

MODEL, ACTIONS = "Is the model better than trivial forecasts?", "Do actions matter to it?"
LINEAR = "Is the model as good as the best linear one?"
REWARD, RETURN = "Is the reward predicted?", "Is the return rising?"

# With fewer updates than these, a poor result is what any run would show.
_MODEL_UPDATES, _RETURN_UPDATES = 300, 1000
_REACHES = (10, 3, 1)
_GOOD_FORECAST, _GOOD_REWARD, _ABOUT_EQUAL = 0.9, 0.75, 1.05
_MODEL_FREE_DECISIONS = 100_000
_FEWEST_RETURNS, _BRIEF_SHARE = 4, 0.1
_RETURN_ADVICE = "Mend any other No first. Otherwise train for longer, try another action_repeat, or start from logs."
_MODEL_FREE_ADVICE = (
    "Train for longer, or try the preset fast, which needs far fewer steps and shows whether the actions have an "
    "effect. If random play never finds a reward, add one for getting closer."
)


class Finding(NamedTuple):
    answer: Answer
    reason: str
    advice: str = ""


@dataclass(frozen=True)
class Case:
    """All that the verdict rests on."""

    predictions: Predictions | None
    updates: int | None
    """None for an identified model, which more updates would not change."""
    has_rewards: bool
    history: History | None
    """None for a fit, which plays no episodes."""
    has_model: bool = True
    decisions: int = 0
    error: float | None = None
    linear_error: float | None = None
    """Of free simulations, where a fit has identified a linear model."""


def verdict(case: Case) -> dict[str, Finding]:
    if case.history and not case.has_model:
        return {RETURN: _return(case, case.history)}
    questions = {LINEAR: _beside_linear} if case.error and case.linear_error else {MODEL: _model}
    questions |= {ACTIONS: _actions} | ({REWARD: _reward} if case.has_rewards else {})
    if case.predictions:
        findings = {question: rule(case, case.predictions) for question, rule in questions.items()}
    elif case.history:
        findings = dict.fromkeys(questions, Finding("Too early to tell", "No episode has ended yet."))
    else:
        advice = "Fit with a holdout above 0, or score other logs with reverie predict."
        findings = {MODEL: Finding("Cannot tell", "No data was held out of this fit.", advice)}
    return findings | ({RETURN: _return(case, case.history)} if case.history else {})


def _unless_early(case: Case, needed: int, reason: str, advice: str) -> Finding:
    if case.updates is not None and case.updates < needed:
        reason += f" The run has had only {counted(case.updates, 'update')}."
        return Finding("Too early to tell", reason, "Run longer.")
    return Finding("No", reason, advice)


def _no_rise(case: Case, reason: str) -> Finding:
    if case.has_model:
        return _unless_early(case, _RETURN_UPDATES, reason, _RETURN_ADVICE)
    if case.decisions < _MODEL_FREE_DECISIONS:
        reason += f" There have been only {case.decisions:,} decisions."
        return Finding("Too early to tell", reason, "Run longer.")
    return Finding("No", reason, _MODEL_FREE_ADVICE)


def _model(case: Case, predictions: Predictions) -> Finding:
    kinds = {each.name: each.kind for each in (*predictions.spec.predicted, *predictions.spec.texts)}
    still = evidence.unchanging(predictions)
    if len(still) == len(kinds):
        has_frames = "image" in kinds.values()
        return Finding(
            "No",
            f"The {'frames' if has_frames else 'observations'} never change, so the task cannot be learned from them.",
            "Check that the camera shows what moves, and that each frame is drawn anew."
            if has_frames
            else "Check that the right signals are observed, and that each step updates them.",
        )
    aside = f" These never change: {', '.join(still)}." if still else ""
    # An unstable system is predictable only nearby, and a slow one with noisy observations only further ahead.
    reaches = dict.fromkeys(min(reach, predictions.horizon) for reach in (*_REACHES, predictions.horizon))
    ratios = {reach: ratio for reach in reaches if (ratio := evidence.forecast_ratio(predictions, reach)) is not None}
    if not ratios:
        return Finding("Cannot tell", "Nothing moves after the context in the windows that were examined.")
    usual = next(iter(ratios))
    shown = next((reach for reach, ratio in ratios.items() if ratio < _GOOD_FORECAST), usual)
    reason = (
        f"Up to {counted(shown, 'decision')} ahead, its error is {ratios[shown]:.2g} times that of the better "
        f"of repeating the last value and guessing the mean.{aside}"
    )
    if ratios[shown] < _GOOD_FORECAST:
        return Finding("Yes", reason + (" Further ahead it is no better than those." if shown < usual else ""))
    remedy = "Train for longer" if case.history else "Fit more logs"
    advice = (
        f"{remedy}. If rows barely differ, {'raise action_repeat' if case.history else 'resample to longer rows'}. "
        "If the observations are mostly noise, or something unobserved drives them, no model can do much better."
    )
    return _unless_early(case, _MODEL_UPDATES, reason, advice)


def _beside_linear(case: Case, predictions: Predictions) -> Finding:
    """Matching a linear model is worth nothing where that forecasts nothing."""
    assert case.error and case.linear_error
    if (basic := _model(case, predictions)).answer != "Yes":
        return basic
    ratio = case.error / case.linear_error
    reason = f"In free simulations, its error is {ratio:.2g} times that of the best linear state-space model."
    if ratio > _ABOUT_EQUAL:
        return Finding("No", reason, "Use the checkpoint that reverie.load chooses, or fit with identify=linear.")
    reason = "It is that linear model." if ratio == 1 else reason
    return Finding("Yes", f"{reason} {basic.reason}")


def _actions(case: Case, predictions: Predictions) -> Finding:
    if not evidence.actions_vary(predictions):
        advice = "" if case.history else "Record logs in which the actions vary."
        return Finding("Cannot tell", "The actions hardly vary in the windows that were examined.", advice)
    if effect := evidence.action_effect(predictions, _REACHES[0]):
        is_clear, ratio, name = effect
        reason = f"With other windows' actions, its error on {name} is {ratio:.3g} times as large"
        if is_clear:
            return Finding("Yes", f"{reason}.")
        advice = "Train for longer." if case.history else "Add logs with random actions, which show their effect best."
        return Finding("Cannot tell", f"{reason}, which could be chance. Any effect that it knows is weak.", advice)
    reason = "Forecasts are about as good with other windows' actions, so the actions seem to have no effect."
    advice = (
        "A task cannot be learned if they have none. Check that step() applies the action, that its bounds are wide "
        "enough to move the system, and that what it moves is observed. If the effect is slow, raise action_repeat."
        if case.history
        else "A system cannot be controlled if they have none. Check that the right columns are named as actions, "
        "and that they line up with the rows (shift_actions). If the effect is slow, resample to longer rows."
    )
    return _unless_early(case, _MODEL_UPDATES, reason, advice)


def _reward(case: Case, predictions: Predictions) -> Finding:
    low, high = predictions.step_rewards
    if evidence.is_constant([low, high]):
        if case.history and not evidence.is_constant(case.history.rates):
            return Finding("Cannot tell", f"It was {high:.3g} at every step examined, though it varied in training.")
        if not _is_pointless(case):
            return Finding("Not needed", f"It is {high:.3g} at every step, so only when an episode ends matters.")
        return Finding(
            "No",
            f"The reward is constant: {high:.3g} at every step. No behaviour is better than another, so the task "
            "cannot be learned from it.",
            "Check how the reward is computed. If it is paid only at a goal that was never reached, add a reward "
            "for getting closer, or start from logs that reach it.",
        )
    error, spread = evidence.reward_errors(predictions)
    # An agent that has mastered its task sees a nearly constant reward, so the whole run's variation counts too.
    spread = max(spread, float(np.std(case.history.rates)) * case.history.action_repeat if case.history else 0)
    reason = f"Its error is {error:.3g}, where a constant guess would give {spread:.3g}."
    if error < _GOOD_REWARD * spread:
        return Finding("Yes", reason)
    advice = "Observe everything that the reward depends on. If it is rare, gather more data or make it denser."
    return _unless_early(case, _MODEL_UPDATES, reason, advice)


def _is_pointless(case: Case) -> bool:
    """Whether every behaviour so far has earned the same."""
    if not (case.predictions and evidence.is_constant(case.predictions.step_rewards)):
        return False
    if case.history and len(case.history.returns) >= _FEWEST_RETURNS:
        return evidence.is_constant(case.history.returns)
    return not (case.predictions.any_terminated and case.predictions.step_rewards[1])


def _return(case: Case, history: History) -> Finding:
    returns, opening = history.returns, max(history.warmup_episodes, _FEWEST_RETURNS)
    if len(returns) < opening + _FEWEST_RETURNS or not case.updates:
        return Finding("Too early to tell", "Too few episodes have ended since learning began.", "Run longer.")
    if _is_pointless(case):
        return Finding("No", f"Every episode returned {short_number(returns[0])}, as the reward is constant.")
    span = max(_FEWEST_RETURNS, (len(returns) - opening) // 5)
    first, last, before = returns[:opening], returns[-span:], returns[-2 * span : -span]
    # A few random episodes say little about their own mean.
    first = min(first, returns[: max(opening, len(returns) // 20)], key=np.mean)
    stretches = np.lib.stride_tricks.sliding_window_view(returns[opening:], span)
    best = stretches[stretches.mean(axis=1).argmax()]
    start, peak, end = (short_number(float(part.mean())) for part in (first, best, last))

    def has_risen(later: evidence.Values) -> bool:
        return evidence.is_above(later, first) and later.mean() - first.mean() > first.std(ddof=1)

    if has_risen(best) and evidence.is_above(best, last) and 2 * last.mean() < first.mean() + best.mean():
        advice = "Score earlier checkpoints with reverie eval --checkpoint all, and try a lower learning_rate."
        return Finding("No", f"It rose from {start} to {peak}, and then fell to {end}.", advice)
    if has_risen(last):
        if evidence.is_above(last, before):
            return Finding("Yes", f"It rose from {start} to {end}, and is still rising.")
        lasted, limit = history.steps[-span:].mean(), history.episode_steps or 0
        # Where the task is to reach a goal, episodes shorten as the return rises.
        if history.rates.min() > 0 and history.steps[:opening].mean() < lasted < _BRIEF_SHARE * limit:
            reason = (
                f"It rose from {start} to {end}, but has stalled: lasting longer pays, yet episodes end after "
                f"{lasted:,.0f} of their {limit:,} steps."
            )
            return _no_rise(case, reason)
        return Finding("Yes", f"It rose from {start} to {end}, and has levelled off.")
    if case.predictions and evidence.is_at_ceiling(history, span, *case.predictions.step_rewards):
        return Finding("Not needed", f"At {end}, it is already as high as the rewards seen and the time limit allow.")
    if len(tests := history.test_returns[-2:]) and tests.min() > first.mean() + 3 * first.std():
        tested = short_number(float(tests.mean()))
        return Finding("Yes", f"It rose from {start} to {tested} in tests. With exploration noise it is {end}.")
    reason = f"It was {start} at first and is {end} lately, which is no clear rise beside the spread between episodes."
    return _no_rise(case, reason)
