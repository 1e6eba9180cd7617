"""Training a model: the data's kind makes a plan, and this job turns the plan into a run."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from undiffuse.backbones import BACKBONES
from undiffuse.backbones.sizing import Allowance
from undiffuse.core.heads import Head
from undiffuse.errors import InputError
from undiffuse.jobs import selection, tuning
from undiffuse.jobs.checkpoints import Checkpointer
from undiffuse.jobs.compiling import check_compiler, compile_for_training, suits_a_graph
from undiffuse.jobs.health import against_gaussian
from undiffuse.jobs.monitors import Losses, Metrics, Monitor, SampleDistance
from undiffuse.jobs.run import Run, budget_of
from undiffuse.jobs.task import Task
from undiffuse.kinds import Plan, kind_for
from undiffuse.parts import Config, ModelParts
from undiffuse.parts.batches import memory
from undiffuse.recipes import teacher
from undiffuse.runtime import processes
from undiffuse.runtime.devices import pick_device, pick_training_precision
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import PathName, Sampling, Training
from undiffuse.storage.assembly import build_denoiser, check_size
from undiffuse.training.loop import Budget
from undiffuse.training.state import Tensors

FEWEST_ITEMS = 16  # For samples to be compared with.
LEAST_TRAINED = 0.5  # The share of `minutes` that training gets, however long set-up takes.
NOTICEABLE = 10  # The seconds by which a run may be longer than asked without a notice.
OVERFITTED = 1.02  # The held-out loss ends this far above its best, while the training loss falls.


def training(
    data: Any,
    output: PathName | None,
    settings: Training,
    started: float | None = None,
    track: Track = untracked,
) -> Run:
    """Read the data, build a model, and return a run that is ready to start.

    Args:
        data: The user's data.
        output: The model folder, if there is to be one.
        settings: The user's settings.
        started: The `time.monotonic` at which the run's time began to count, if not now.
        track: The function that reports progress while the data is prepared.
    """
    budget, device = budget_of(settings, started), pick_device(settings.device)
    precision = pick_training_precision(settings.precision, device)
    check_compiler(settings, device)
    checkpointer = Checkpointer(output, settings, device)
    custom = settings.network if isinstance(settings.network, nn.Module) else None
    if custom is None and not isinstance(settings.network, str):
        raise InputError("`network` must be a backbone's name, or an instance of torch.nn.Module.")
    init = checkpointer.initial_model(settings.init, custom)
    if init:
        settings = tuning.inherited(settings, init)
    checkpointer.same_settings(settings)
    settings = replace(settings, batch_size=checkpointer.batch_size or settings.batch_size)

    saved = checkpointer.saved_config()
    earlier = saved or (init.config if init else None)
    given = bool(init or custom is not None or _has_fixed_width(str(settings.network)))
    allowance = Allowance(settings, device, precision, track, given, resuming=bool(saved))
    if init and settings.lora:
        plan = tuning.plan_adapter(data, settings, allowance, init)
    else:
        plan = kind_for(data, settings, earlier).plan(data, settings, allowance, earlier)
    network = "custom" if custom is not None else str(settings.network)
    checkpointer.same_inputs(plan.data.digests() | {"the network": network})
    plan = _as_begun(plan, checkpointer, saved)
    if not init and custom is None:
        check_size(plan.config)

    denoiser = build_denoiser(plan.config, custom, settings.seed).train()
    if saved and (prior := checkpointer.saved_prior()):
        denoiser.prior.load_state_dict(prior)
    elif plan.config.fitted_prior and not saved:
        denoiser.prior.load_state_dict(plan.recipe.prior(plan.data.profile).state_dict())
    if init and plan.from_init:
        tuning.adopt(denoiser, init, list(plan.config.classes))
    plan.data.initialise(denoiser)
    denoiser = denoiser.to(device).at_precision(precision)
    if device.type == "cuda" and not settings.batch_size:
        plan = _within_card(plan, denoiser, settings)
    task = _task(plan, denoiser, settings)

    budget.iterations = budget.iterations or plan.max_updates
    if budget.seconds:
        task.notices.extend(_end_set_up(budget, budget.seconds))
        budget.seconds *= 1 - selection.SHARE if task.select else 1
        budget.seconds -= plan.finish_seconds
    run = Run(task, settings, budget, checkpointer)
    if plan.recipe.compilable:  # Only now, so that the EMA's copy of the network is not compiled.
        compile_for_training(denoiser.network, settings, device, task.graph)
    return run


def _end_set_up(budget: Budget, seconds: float) -> list[str]:
    """Record the time that set-up took, and lengthen a run that it left too little of."""
    budget.set_up = budget.elapsed
    budget.seconds = max(seconds, budget.set_up + LEAST_TRAINED * seconds)
    if (extra := budget.seconds - seconds) < NOTICEABLE:
        return []
    return [
        f"Downloading and preparing took {budget.set_up:.0f} s, so the run takes {extra:.0f} s "
        "longer than asked."
    ]


def _has_fixed_width(network: str) -> bool:
    return bool(getattr(BACKBONES.get(network), "fixed_width", None))


def _within_card(plan: Plan, denoiser: Head, settings: Training) -> Plan:
    """Lower the default batch size to what the first process's card can hold."""
    item = torch.zeros(1, *plan.config.codec.layout.shape, device=plan.data.device)
    passes = processes.team.size * settings.accumulate
    size = processes.first(lambda: memory.batch_for_card(denoiser, item, plan.batch_size, passes))
    return replace(plan, batch_size=size)


def _as_begun(plan: Plan, checkpointer: Checkpointer, saved: Config | None) -> Plan:
    """Keep the network and the sampler that the first process chose when the run began."""
    chosen: dict[str, Any] = checkpointer.planned(
        "network", lambda: {"design": plan.config.network, "batch": plan.batch_size}
    )
    config = replace(plan.config, network=chosen["design"])
    plan = replace(plan, config=config, batch_size=checkpointer.batch_size or chosen["batch"])
    if saved is None:
        return plan
    config = replace(config, sampler=saved.sampler)
    return replace(plan, config=config, recipe=plan.recipe.resumed(saved.sampler))


def _task(plan: Plan, denoiser: Head, settings: Training) -> Task:
    """Build the objective, the optimisers, the batches and the validation that a plan describes."""
    data, config, recipe, batch_size = plan.data, plan.config, plan.recipe, plan.batch_size

    def objective_of(head: Head) -> nn.Module:
        return recipe.objective(head, data.profile, batch_size).to(data.device)

    def report(model: ModelParts, kept: Metrics, last: Metrics) -> dict[str, Any]:
        overfitted = (
            not plan.caution  # Such a run goes on past its best on purpose.
            and kept.get("validation_loss") is not None
            and last["validation_loss"] > OVERFITTED * kept["validation_loss"]
            and last["train_loss"] < kept["train_loss"]
        )
        return {
            "levels": recipe.levels,
            "weighting": recipe.weighting,
            "items": len(data.split.trained),
            "held_out": len(data.split.held_out),
            "skipped_files": data.items.skipped,
            "overfitted": overfitted,
            "loss_over_gaussian": against_gaussian(model, recipe, data, batch_size),
        } | ({"chance": plan.caution.margin} if plan.caution else {})

    def select(model: ModelParts, early: Tensors, seen: int) -> tuple[ModelParts, dict[str, Any]]:
        judging = plan.judge if plan.judge and len(data.items) >= FEWEST_ITEMS else lambda: None
        sampling = Sampling(seed=settings.seed, precision=settings.precision)
        model, trials = selection.choose_sampling(
            model, early, plan.mixture, judging, seen, sampling
        )
        return model, {"guidance_trials": trials}

    monitor: Monitor = Losses(
        objective_of, data, batch_size, denoiser.precision, plan.validation_batches
    )
    if not recipe.judged_by_loss:
        most = 512 if config.codec.layout.spatial else teacher.MEASURED_VECTORS
        count = max(8, min(len(data.split.trained), most))
        monitor = SampleDistance(data.batches(count, settings.seed)(0).clean, settings.seed)
    objective = objective_of(denoiser)
    if plan.with_auxiliary_loss:
        objective = plan.with_auxiliary_loss(objective, denoiser.bare)
    augmentation = data.augmentation if "transform" in config.network else None
    network = f"{config.network['kind']} of {denoiser.count():,} parameters"
    rate = settings.learning_rate or plan.learning_rate
    return Task(
        config=config,
        denoiser=denoiser,
        objective=objective,
        optimisers=recipe.optimisers(objective, rate, denoiser.precision),
        batches=data.stream(batch_size, settings.seed, augmentation),
        batch_size=batch_size,
        monitor=monitor,
        report=report,
        caution=plan.caution,
        select=select if plan.judge and config.sampler.has_score else None,
        finish=plan.finish,
        attachments=plan.attachments,
        smallest_batch=recipe.smallest_batch,
        graph=suits_a_graph(objective, denoiser, settings, data.device),
        opening="\n".join([f"{data.summary()}; {network} on {data.device}.", *data.remarks]),
        notices=data.notices,
    )
