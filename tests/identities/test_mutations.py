"""A wrong sign or factor in a class's source fails the check that the theory map names for it."""

import inspect
import textwrap

import pytest

from undiffuse.core import FlowMap, flowmap
from undiffuse.distillation import (
    Consistency,
    Continuous,
    Knowledge,
    MeanFlow,
    Progressive,
    Trajectory,
    Variational,
    consistency,
    continuous,
)
from undiffuse.distillation.base import FlowRegression
from undiffuse.identities import checks

SEEDS = range(3)

# For each check and each function that it must notice: the right text, and a wrong one.
FLOW_MAP = {
    (FlowMap, "forward"): [
        ("angle(level) - angle(target)", "angle(level) + angle(target)"),
        ("angle(level) - angle(target)", "angle(target) - angle(level)"),
        ("angle(level) - angle(target)", "-angle(level) - angle(target)"),
        ("angle(level) - angle(target)", "(angle(level) - angle(target)) / 2"),
        ("self.head(x,", "self.head(-x,"),
    ],
    (FlowMap, "jump"): [
        ("target.mix", "-target.mix"),
        ("target.mix", "level.mix"),
        ("target.mix", "Level(target.alpha, -target.sigma).mix"),
        ("target.mix", "Level(-target.alpha, target.sigma).mix"),
        ("condition, target))", "condition))"),
    ],
    (flowmap, "angle"): [("level.sigma, level.alpha", "level.alpha, level.sigma")],
}
MUTATIONS = {
    "semigroup": FLOW_MAP,
    "pulled_back_loss": {  # It starts from pure noise, so it cannot see the sign of x.
        (FlowMap, "forward"): FLOW_MAP[FlowMap, "forward"][:2],
        (FlowMap, "jump"): FLOW_MAP[FlowMap, "jump"],
    },
    "vsd_gradient": {
        (Variational, "_scores"): [
            ("fake - real", "real - fake"),
            ("level.ratio**-2", "level.ratio**2"),
        ],
    },
    "shared_noise_step": {
        (Consistency, "loss"): [
            ("place - step", "place + step"),
            ("place - step", "place - 2 * step"),
            ("level.mix(clean, noise)", "level.mix(clean, -noise)"),
            ("nearer.mix(clean, noise)", "nearer.mix(clean, -noise)"),
            ("nearer.mix(clean, noise)", "nearer.mix(-clean, noise)"),
            ("place > step", "place < step"),
            ("> 0, anchor", "> 0, -anchor"),
            (".clean - goal", ".clean + goal"),
            ("level.sigma * min", "level.alpha * min"),
            ("3 * step", "step"),
            ("error / per_item", "error * per_item"),
            ("torch.no_grad()", "torch.enable_grad()"),
        ],
        (Consistency, "step"): [("-7", "7"), ("progress - 0.2", "progress + 0.2")],
        (FlowRegression, "distance"): [(".mean(1)", ".sum(1)")],
        (consistency, "advance"): [("/ 2, end.clean", "/ 2, -end.clean")],
    },
    "training_is_distillation": {
        (Consistency, "loss"): [
            (".clean - goal", ".clean + goal"),
            ("nearer.mix(clean, noise)", "nearer.mix(clean, -noise)"),
            ("x, level, nearer, condition", "x, nearer, level, condition"),
            ("self.student(stepped, nearer", "self.student(stepped, level"),
            ("self.student(stepped, nearer", "self.student(x, nearer"),
        ],
        (consistency, "advance"): [
            ("target.alpha - level.alpha", "target.alpha + level.alpha"),
            ("target.sigma - level.sigma", "level.sigma - target.sigma"),
            ("x + change", "x - change"),
            ("start.clean + end.clean", "start.clean - end.clean"),
            ("start.noise + end.noise", "start.noise - end.noise"),
            ("start.noise + end.noise", "2 * start.noise"),
            (") / 2", ")"),
        ],
    },
    "continuous_limit": {
        (Continuous, "loss"): [
            ("velocity - u.detach()", "velocity + u.detach()"),
            ("velocity - u.detach()", "u.detach() - velocity"),
            ("u - u.detach() - error", "u - u.detach() + error"),
            ("u - u.detach() - error", "u + u.detach() - error"),
            ("lerp(change", "lerp(-change"),
            ("x, t, velocity, target", "x, t, -velocity, target"),
            ("place > ANCHORED", "place < ANCHORED"),
            ("self.teacher is not None else pair", "False else pair"),
            ("else pair", "else Prediction(pair.clean, -pair.noise)"),
        ],
        (Continuous, "change"): [
            ("x) * tangent", "x) * -tangent"),
            ("x) * tangent", "x) * 2 * tangent"),
            (".alpha", ".sigma"),
        ],
        (Continuous, "warmth"): [("progress - 0.3", "progress + 0.3"), ("10 *", "-10 *")],
        (continuous, "drift"): [
            ("(velocity, torch", "(-velocity, torch"),
            ("torch.ones_like(t)", "-torch.ones_like(t)"),
            ("torch.ones_like(t)", "torch.zeros_like(t)"),
        ],
    },
    "trajectory_target": {
        (Trajectory, "loss"): [
            ("place - TAUGHT_STEP", "place + TAUGHT_STEP"),
            ("place - TAUGHT_STEP", "place - 2 * TAUGHT_STEP"),
            (".maximum(lower)", ".minimum(lower)"),
            ("x, level, nearer, condition", "x, nearer, level, condition"),
            ("jump(stepped, nearer", "jump(x, nearer"),
            ("jump(stepped, nearer", "jump(stepped, level"),
            ("jump(stepped, nearer", "jump(x, level"),
            ("= self.student.jump", "= -self.student.jump"),
            ("place > TAUGHT_STEP", "place < TAUGHT_STEP"),
            ("> 0, anchor", "> 0, -anchor"),
            ("== 0, anchor", "== 0, -anchor"),
            ("level, condition, target)", "level, condition)"),
            ("/ (3 * TAUGHT_STEP)", "/ (2 * TAUGHT_STEP)"),
            ("torch.no_grad()", "torch.enable_grad()"),
        ],
        (FlowRegression, "miss"): [
            ("alpha - level.alpha", "alpha + level.alpha"),
            ("- goal", "+ goal"),
            (") / per_item", ") * per_item"),
        ],
        (FlowRegression, "targets"): [("- 0.4", "+ 0.4"), ("ladder(share * place", "ladder(share")],
    },
    "mean_flow_identity": {
        (MeanFlow, "change"): [
            ("velocity - along", "velocity + along"),
            ("velocity - along", "along - velocity"),
            ("+ drift", "- drift"),
            ("+ drift", "+ 2 * drift"),
            ("x, t, along, target", "x, t, velocity, target"),
            ("x, t, along, target", "x, t, -along, target"),
            ("condition, level).velocity", "condition, target).velocity"),
        ],
        (MeanFlow, "target"): [("self.schedule.at(level.ratio)", "level")],
        (Continuous, "loss"): [("condition, target).velocity", "condition).velocity")],
    },
    "progressive_halving": {
        (Progressive, "loss"): [
            ("HALVINGS - self.stage", "HALVINGS + self.stage"),
            ("rung - down", "rung + down"),
            ("(0, 0.5, 1)", "(0, 0.25, 1)"),
            ("(0, 0.5, 1)", "(0, 1, 2)"),
            ("self.earlier.jump", "self.student.jump"),
            ("jump(x, level, middle", "jump(x, level, target"),
            ("middle, condition)[0]", "middle, condition)[1]"),
            ("self.earlier if self.stage else self.teacher", "self.teacher"),
            ("goal = target.mix", "goal = middle.mix"),
            ("goal = target.mix", "goal = -target.mix"),
            ("previous(halfway, middle", "previous(x, middle"),
            ("previous(halfway, middle", "previous(halfway, level"),
            ("goal, level, target", "goal, level, middle"),
        ],
        (Progressive, "reach"): [("load_state_dict(self.student", "load_state_dict(self.earlier")],
        (Progressive, "_rung"): [("rung / count", "rung / (2 * count)")],
    },
    "knowledge_regression": {
        (Knowledge, "loss"): [
            ("start, end =", "end, start ="),
            ("ladder(1.0", "ladder(0.9"),
            (".clean - end", ".clean + end"),
            (".clean - end", ".noise - end"),
            (".clean - end", ".clean - end / 2"),
        ],
    },
}
CASES = [
    pytest.param(check, owner, name, right, wrong, id=f"{check}-{name}-{wrong}")
    for check, functions in MUTATIONS.items()
    for (owner, name), replacements in functions.items()
    for right, wrong in replacements
]


def rewrite(monkeypatch, owner, name, right, wrong):
    """Replace a function by its own source, run again with `wrong` in place of `right`."""
    function = inspect.unwrap(getattr(owner, name))
    source = textwrap.dedent(inspect.getsource(function))
    head, quotes, body = source.rpartition('"""')  # A docstring may state the same formula.
    assert not right or body.count(right) == 1, f"{name} must hold `{right}` once."
    namespace = dict(function.__globals__)
    exec(head + quotes + body.replace(right, wrong), namespace)
    monkeypatch.setattr(owner, name, namespace[name])


def outcomes(monkeypatch, check):
    """The one check's outcome at each seed."""
    entries = [entry for entry in checks.CHECKS if entry[2].__name__ == check]
    assert len(entries) == 1
    monkeypatch.setattr(checks, "CHECKS", entries)
    return [outcome for seed in SEEDS for outcome in checks.verify(seed)]


@pytest.mark.parametrize("check", MUTATIONS)
def test_a_check_passes_on_source_that_is_run_again_unchanged(check, monkeypatch):
    for owner, name in MUTATIONS[check]:
        rewrite(monkeypatch, owner, name, "", "")
    assert all(outcome.passed for outcome in outcomes(monkeypatch, check))


@pytest.mark.slow
@pytest.mark.parametrize(("check", "owner", "name", "right", "wrong"), CASES)
def test_a_wrong_sign_or_factor_fails_the_check(check, owner, name, right, wrong, monkeypatch):
    rewrite(monkeypatch, owner, name, right, wrong)
    for outcome in outcomes(monkeypatch, check):
        assert not outcome.error <= outcome.tolerance  # The identity fails, not just its control.
