from types import SimpleNamespace

import pytest
import torch

from undiffuse.core import Denoiser, Level, Prediction
from undiffuse.runtime.requests import current_request
from undiffuse.sampling.calibration.choice import Trial, choose_arithmetic, choose_interval
from undiffuse.sampling.shortcuts import Shortcuts, WithShortcuts

RATIOS = torch.tensor([16.0, 4.0, 1.0, 0.25])


def trial(shortcuts, error, seconds):
    fit = SimpleNamespace(error=error, calibration=SimpleNamespace(ratios=RATIOS))
    return Trial(shortcuts, fit, seconds)


@pytest.mark.parametrize(
    ("int8_error", "chosen"), [(1.1, Shortcuts(True, True)), (1.4, Shortcuts(bfloat16=True))]
)
def test_arithmetic_is_chosen_by_its_error_for_its_time(int8_error, chosen):
    def attempt(taken):
        error = 1.01**taken.bfloat16 * int8_error**taken.int8
        return trial(taken, error, 0.8**taken.bfloat16 * 0.7**taken.int8)

    assert [*choose_arithmetic(attempt)][-1].shortcuts == chosen


def test_a_shortcut_that_changes_nothing_is_not_taken_on_a_lucky_timing():
    def attempt(taken):
        return trial(taken, 1.0, 0.5 if str(taken) else 1.0)

    assert [*choose_arithmetic(attempt)][-1].shortcuts == Shortcuts()
    assert [*choose_interval(attempt, Shortcuts())][-1].shortcuts == Shortcuts()


def test_guidance_is_left_out_of_the_last_calls_for_as_long_as_that_pays():
    def attempt(taken):
        unguided = (taken.unguided_below > RATIOS).float()
        error = 1 + unguided @ torch.tensor([1, 1, 0.02, 0.01])
        return trial(taken, float(error), float((2 - unguided).sum()))

    *_, best = choose_interval(attempt, Shortcuts(int8=True))
    assert best.shortcuts == Shortcuts(int8=True, unguided_below=2.0)


def test_each_call_takes_the_shortcuts_of_its_level():
    calls = []

    class Recording(Denoiser):
        def forward(self, x, level, condition=None):
            calls.append((self is guided, current_request().int8))
            return Prediction(x, x)

    guided = Recording()
    denoiser = WithShortcuts(guided, Recording(), Shortcuts(int8=True, unguided_below=2.0))
    for ratio in RATIOS:
        denoiser(torch.zeros(1, 1), Level.unit(ratio))
    assert calls == 2 * [(True, True)] + 2 * [(False, True)]
    assert not current_request().int8
