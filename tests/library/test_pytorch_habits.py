"""Conditions, generators, autocast and `torch.compile` behave as elsewhere in PyTorch."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import undiffuse
from undiffuse import InputError
from undiffuse.core import Condition, Draws, FlowMap, Level, Preconditioned, Predicting
from undiffuse.core.draws import as_draws
from undiffuse.distillation import (
    Consistency,
    Continuous,
    MeanFlow,
    Progressive,
    Trajectory,
    Variational,
)
from undiffuse.likelihood import elbo, log_density
from undiffuse.objectives import Denoising, Elbo, Hyvarinen
from undiffuse.sampling import ClassifierFree, Posterior, sample

LEVEL, TOKENS = Level.unit(0.7), torch.randn(8, 77, 5)


class Spy(nn.Module):
    """A linear network that notes what it is given, and the type that it computes in."""

    def __init__(self):
        super().__init__()
        self.layer, self.calls, self.types = nn.Linear(2, 2), [], set()

    def forward(self, x, time, *third, gap=None, **keywords):
        output = self.layer(x)
        self.calls.append((third, keywords))
        self.types.add(output.dtype)
        return output * time[:, None]


def student_loss(kind, **options):
    def build(head):
        return kind(FlowMap(head, **options), Preconditioned(Spy()))

    return build


OBJECTIVES = {
    "denoising": Denoising,
    "elbo": Elbo,
    "hyvarinen": Hyvarinen,
    "consistency": student_loss(Consistency),
    "continuous": student_loss(Continuous),
    "trajectory": student_loss(Trajectory, aimed=True),
    "meanflow": student_loss(MeanFlow, aimed=True),
    "progressive": student_loss(Progressive, steps=2),
    "variational": student_loss(Variational, ratios=[2.5]),
}


def loss_of(build):
    return lambda head, x, condition, **source: build(head)(x, condition, progress=0.5, **source)


def sample_of(wrap):
    return lambda head, x, condition, **source: sample(
        wrap(head, x), x.shape, condition, steps=3, **source
    )


USES = {name: loss_of(build) for name, build in OBJECTIVES.items()} | {
    "sample": sample_of(lambda head, x: head),
    "student": sample_of(lambda head, x: FlowMap(head)),
    "posterior": sample_of(lambda head, x: Posterior(head, lambda y: y[:, :1], x[:, :1], 0.1)),
    "bound": lambda *given, **source: elbo(*given, strata=2, **source).log_density,
    "density": lambda *given, **source: log_density(*given, probes=1, tolerance=0.1, **source),
}
each_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@each_use
def test_tokens_arrive_untouched_as_a_keyword_or_as_the_third_argument(use):
    by_name, by_place, x = Spy(), Spy(), torch.randn(8, 2)
    use(Preconditioned(by_name), x, {"tokens": TOKENS, "scale": 2})
    use(Preconditioned(by_place), x, TOKENS)
    (third, keywords), ((tokens,), none) = by_name.calls[0], by_place.calls[0]
    assert (third, none, keywords["scale"]) == ((), {}, 2)
    assert torch.equal(keywords["tokens"], TOKENS) and torch.equal(tokens, TOKENS)


def test_the_text_of_a_condition_arrives():
    network = Spy()
    Preconditioned(network)(torch.randn(8, 2), LEVEL, Condition(text=TOKENS))
    assert torch.equal(network.calls[0][1]["text"], TOKENS)


def test_a_record_shows_labels_and_flags_as_the_guide_says():
    network, hidden = Spy(), torch.tensor([False, True])
    given = Condition(label=torch.tensor([3, 1]), vector=torch.tensor([[0.5], [0.7]]))
    Preconditioned(network)(torch.randn(2, 2), LEVEL, given.without(label=hidden, vector=hidden))
    keywords = {name: value.tolist() for name, value in network.calls[0][1].items()}
    assert keywords == {"label": [3, -1], "vector": [[0.5, 1], [0, 0]]}


def test_items_that_take_their_own_steps_keep_their_own_conditions(mixture):
    labels, x = torch.arange(6) % 3, mixture.sample(6)
    together = log_density(mixture, x, {"label": labels}, tolerance=1e-3)
    alone = [log_density(mixture, x[[i]], labels[[i]], tolerance=1e-3) for i in range(6)]
    assert_close(together, torch.cat(alone))


@each_use
def test_the_callers_autocast_reaches_the_network_and_not_the_result(use):
    network = Spy()
    with torch.autocast("cpu", torch.bfloat16):
        result = use(Preconditioned(network), torch.randn(8, 2), None)
    assert torch.bfloat16 in network.types and result.isfinite().all()
    assert result.dtype in (torch.float32, torch.float64)


@pytest.mark.parametrize("build", OBJECTIVES.values(), ids=OBJECTIVES)
def test_gradients_under_autocast_are_near_those_in_full_precision(build):
    head, x, gradients = Preconditioned(Spy()), torch.randn(256, 2), []
    objective = build(head)
    for lowered in False, True:
        with torch.autocast("cpu", torch.bfloat16, enabled=lowered):
            loss = objective(x, None, torch.Generator().manual_seed(0), progress=0.5).mean()
        gradients += torch.autograd.grad(loss, head.network.layer.weight)
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.05 * gradients[0].norm()


@each_use
def test_randomness_is_the_global_generators_unless_another_is_given(use):
    head, x = Preconditioned(Spy()), torch.randn(8, 2)

    def result(seed, generator=None):
        torch.manual_seed(seed)
        return use(head, x, None, generator=generator)

    assert torch.equal(result(1), result(1))
    seeded = [result(1, torch.Generator().manual_seed(seed)) for seed in (2, 2, 3)]
    assert torch.equal(*seeded[:2]) and not torch.equal(*seeded[1:])


def test_a_generator_leaves_the_global_one_alone_and_without_it_calls_differ():
    head = Preconditioned(Spy())
    before = torch.get_rng_state()
    sample(head, (8, 2), solver="ancestral", generator=torch.Generator())
    Denoising(head)(torch.ones(8, 2), generator=torch.Generator())
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.equal(sample(head, (8, 2)), sample(head, (8, 2)))


@each_use
def test_draws_for_another_number_of_items_are_refused(use):
    with pytest.raises(InputError, match=r"for 1 item\(s\), and the batch has 8"):
        use(Preconditioned(Spy()), torch.randn(8, 2), None, generator=Draws([0], range(1), 1))


class Scaled(nn.Linear):
    def forward(self, x, time, scale):
        return super().forward(x) * scale * time[:, None]


@pytest.mark.parametrize("target", [None, "velocity", "noise"])
def test_an_objective_compiles_to_one_graph_with_the_same_loss(target):
    torch.compiler.reset()
    network, x, given = Scaled(2, 2), torch.randn(8, 2), {"scale": torch.rand(8, 1)}
    objective = Denoising(Predicting(network, target) if target else Preconditioned(network))
    losses = []
    for each in objective, torch.compile(objective, backend="eager", fullgraph=True):
        torch.manual_seed(0)
        losses.append(each(x, given))
    assert_close(*losses)


def test_compiled_denoisers_are_sampled_guided_and_distilled_as_plain_ones():
    torch.compiler.reset()
    head, x, given = Preconditioned(Scaled(2, 2)), torch.randn(8, 2), {"scale": torch.rand(8, 1)}
    student = FlowMap.from_teacher(head)

    def results(teacher, student):
        torch.manual_seed(0)
        guided = ClassifierFree(teacher, 2.0, negative={"scale": 0})
        samples = [sample(each, x.shape, given, steps=2) for each in (guided, student)]
        return *samples, Consistency(student, teacher)(x, given)

    compiled = (torch.compile(each, backend="eager") for each in (head, student))
    assert_close(results(*compiled), results(head, student))


def test_sampling_has_no_dropout_and_leaves_the_mode_as_it_was():
    class Dropping(nn.Dropout):
        def forward(self, x, time):
            return super().forward(x)

    head = Preconditioned(Dropping())
    first, second = (sample(head, (8, 2), generator=Draws([0], range(8), 8)) for _ in range(2))
    torch.manual_seed(1)
    assert torch.equal(first, second) and head.network.training


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda head: sample(head.network, (8, 2)), "Wrap a network in a head"),
        (lambda head: Denoising(head.network), "Wrap a network in a head"),
        (lambda head: sample(head, (2,)), "that of a batch"),
        (lambda head: sample(head, (8, 2), steps=0), "at least 1"),
        (lambda head: sample(head, (8, 2), steps=2, grid=[5, 1]), "takes the place of `steps`"),
        (lambda head: sample(head, (8, 2), generator=0), "not int"),
        (lambda head: sample(FlowMap(head), (8, 2), solver="heun"), "at most a Hop"),
        (lambda head: sample(FlowMap(head, steps=2), (8, 2), steps=3), "trained for 2 step"),
        (lambda head: sample(ClassifierFree(FlowMap(head), 2), (8, 2)), "distil a guided"),
        (lambda head: sample(ClassifierFree(head, 2), (8, 2)), "needs a condition"),
        (lambda head: sample(ClassifierFree(head, 2, TOKENS[:3]), (8, 2), TOKENS), "for 3 items"),
        (lambda head: Denoising(head)(torch.ones(8, 2, dtype=torch.uint8)), "real numbers"),
        (lambda head: Consistency(FlowMap(head), head), "shares its weights"),
        (lambda head: Consistency(FlowMap(head))(torch.ones(8, 2)), "progress=step / steps"),
        (lambda head: MeanFlow(FlowMap(head)), "aimed=True"),
        (lambda head: Variational(FlowMap.from_teacher(head), head), "ratios="),
    ],
)
def test_a_mistake_is_named(mistake, words):
    with pytest.raises(InputError, match=words):
        mistake(Preconditioned(Spy()))


def test_vsd_notices_an_optimiser_that_leaves_out_the_fake_score():
    teacher = Preconditioned(Spy())
    student = FlowMap.from_teacher(teacher, ratios=[2.5])
    objective, optimiser = Variational(student, teacher), torch.optim.Adam(student.parameters())
    with pytest.raises(InputError, match="parameter_groups"):
        for _ in range(20):
            objective(torch.zeros(8, 2)).mean().backward()
            optimiser.step()


def test_train_gives_a_network_its_labels_and_flagged_conditions(rng):
    seen = []

    class Net(nn.Linear):
        def forward(self, x, time, label, vector):
            seen.append((label, vector))
            return super().forward(x)

    data, given = rng.normal(size=(300, 2)), rng.normal(size=(300, 3))
    undiffuse.train(
        data, labels=np.arange(300) % 2, condition=given, network=Net(2, 2), iterations=2
    )
    labels, vectors = map(torch.cat, zip(*seen, strict=True))
    assert labels.unique().tolist() == [-1, 0, 1] and vectors[:, 3].unique().tolist() == [0, 1]
    assert not vectors[vectors[:, 3] == 0].any()


@pytest.mark.parametrize("head", [Preconditioned, lambda network: Predicting(network, "noise")])
def test_an_output_that_would_only_broadcast_is_refused(head):
    network = Spy()
    network.layer = nn.Linear(2, 1)
    with pytest.raises(InputError, match=r"shape of x, \(8, 2\), and returned \(8, 1\)"):
        Denoising(head(network))(torch.randn(8, 2))


@pytest.mark.parametrize("build", OBJECTIVES.values(), ids=OBJECTIVES)
def test_an_objective_can_be_pickled_as_spawned_processes_need(build):
    objective, x = build(Predicting(Spy(), "velocity")), torch.randn(8, 2)
    both = objective, pickle.loads(pickle.dumps(objective))
    assert_close(*(each(x, None, torch.Generator().manual_seed(0), 0.5) for each in both))


def test_a_slice_of_a_batchs_draws_follows_the_generator():
    x = torch.empty(8, 2)
    for seed in 0, 1:
        noise = as_draws(torch.Generator().manual_seed(seed), x)[2:5].normal(x[2:5])
        assert_close(noise, torch.randn(8, 2, generator=torch.Generator().manual_seed(seed))[2:5])


@pytest.mark.parametrize("name", ["sample", "posterior", "bound", "density"])
def test_inference_mode_changes_no_result(name):
    class Network(nn.Linear):
        def forward(self, x, time, tokens):
            return x * super().forward(tokens)

    head, x, tokens = Preconditioned(Network(3, 2)), torch.randn(8, 2), torch.randn(8, 3)
    results = []
    for mode in False, True:
        torch.manual_seed(0)
        with torch.inference_mode(mode):
            results.append(USES[name](head, x.clone(), {"tokens": tokens.clone()}))
    assert_close(*results)


def test_a_measurement_may_be_one_number_an_item_and_must_fit_the_operator(gaussian):
    def draw(operator):
        return sample(Posterior(gaussian, operator, y), (5, 2), steps=10)

    y = torch.linspace(-1, 1, 5).double()
    assert_close(draw(lambda x: x.sum(1)).sum(1), y)
    with pytest.raises(InputError, match=r"shape \(5,\), and the operator gives \(5, 1\)"):
        draw(lambda x: x[:, :1])


@pytest.mark.parametrize("likelihood", [elbo, log_density])
def test_a_student_has_no_likelihood(likelihood):
    with pytest.raises(InputError, match="gives no score"):
        likelihood(FlowMap(Preconditioned(Spy())), torch.randn(8, 2))


def test_a_data_parallel_denoiser_is_told_to_wrap_the_objective():
    with pytest.raises(InputError, match="wrap or prepare the objective"):
        Denoising(nn.DataParallel(Preconditioned(Spy())))
