"""From data to a trained model."""

from dataclasses import replace
from typing import Any

from torch import nn

from undiffuse.backbones import Backbone, Demand
from undiffuse.backbones.custom import Custom, find_backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.core.heads import Head
from undiffuse.errors import InputError, choose
from undiffuse.jobs import selection, tuning
from undiffuse.jobs.checkpoints import Checkpointer
from undiffuse.jobs.compiling import check_compiler, compile_for_training
from undiffuse.jobs.health import against_gaussian
from undiffuse.jobs.monitors import Losses, Metrics, Monitor, SampleDistance
from undiffuse.jobs.run import Run, budget_of
from undiffuse.jobs.task import Task
from undiffuse.kinds import Kind, TrainingSet, kind_for
from undiffuse.parts import Config, ModelParts
from undiffuse.recipes import Recipe, teacher
from undiffuse.recipes.heads import HeadBuilder
from undiffuse.recipes.starting import items_to_fit
from undiffuse.runtime.devices import pick_device, pick_precision
from undiffuse.runtime.progress import Track, untracked
from undiffuse.settings import PathName, Sampling, Training
from undiffuse.storage.assembly import build_denoiser, check_size
from undiffuse.training.state import Tensors

MOST_IN_BATCH = 2**30
FEWEST_ITEMS = 16  # For samples to be compared with.
OVERFITTED = 1.02  # The held-out loss ends this far above its best, while the training loss falls.


def training(
    data: Any,
    output: PathName | None,
    settings: Training,
    started: float | None = None,
    track: Track = untracked,
) -> Run:
    """A run that is ready to go.

    `started` is when its time began to count, if not now. `track` sees the data being prepared.
    """
    budget, device = budget_of(settings, started), pick_device(settings.device)
    precision = pick_precision(settings.precision, device)
    check_compiler(settings, device)
    checkpointer = Checkpointer(output, settings, device)
    custom = settings.network if isinstance(settings.network, nn.Module) else None
    if custom is None and not isinstance(settings.network, str):
        raise InputError("`network` must be a backbone's name, or an instance of torch.nn.Module.")
    init = checkpointer.initial_model(settings.init, custom)
    if init:
        settings = tuning.inherited(settings, init)
    checkpointer.same_settings(settings)

    saved = checkpointer.saved_config()
    earlier = saved or (init.config if init else None)
    kind = kind_for(data, settings, earlier)
    kind.check(settings)
    recipe = kind.recipe(settings).configured(settings)
    if settings.compile and not recipe.compilable:
        raise InputError("This loss needs higher derivatives, which `compile` does not have.")
    allowance = Allowance(settings, device, precision)
    with budget.paused():
        data = kind.prepare(data, settings, allowance, earlier, track)
    items = kind.training_set(data, settings, device, earlier)
    recipe = items.adapted(recipe)
    checkpointer.same_inputs(
        items.digests() | {"the network": "custom" if custom else str(settings.network)}
    )

    if init:
        backbone = find_backbone(init.config.network, custom)
        recipe = replace(recipe, head=init.config.head, schedule=init.config.schedule)
    else:
        backbone = (
            Custom(custom) if custom else kind.backbone(str(settings.network), items.codec.layout)
        )
        narrow = backbone.narrow(items.codec.layout)
        default = recipe.default_head(items.profile, backbone.widens, narrow)
        recipe = replace(recipe, head=saved.head if saved else settings.head or default)
    head = choose(kind.heads, recipe.head, "head")
    plan = checkpointer.planned(
        "network", lambda: _plan(kind, backbone, head, items, settings, allowance, init)
    )
    if "transform" not in plan["design"]:
        items.augmentation = None
    # A run that release 0.1.0 began keeps its prior, and so does a checkpoint from elsewhere.
    mixes = checkpointer.planned("mixture", lambda: not checkpointer.resuming)
    if mixes and items.plain and (init is None or init.config.fitted_prior):
        wanted = items_to_fit(allowance.seconds, items.codec.layout.size)
        examples = items.batches(
            len(items.cropper.up_to(items.split.trained, wanted)), settings.seed
        )
        recipe = recipe.fitted(lambda: examples(0), len(items.classes), items.profile)
    config = _config(kind, recipe, items, plan["design"], init)
    if not init and not custom:
        check_size(config)

    denoiser = build_denoiser(config, custom, settings.seed).train()
    if config.fitted_prior:
        denoiser.prior.load_state_dict(recipe.prior(items.profile).state_dict())
    if init:
        tuning.adopt(denoiser, init, list(items.classes), items.outdated)
    if head.filters:  # Also after `init`, whose filter would take new data for noise.
        denoiser.get_submodule("gaussian").load_state_dict(items.for_head().state_dict())
    denoiser = denoiser.to(device).at_precision(precision)
    task = _task(kind, recipe, items, config, denoiser, plan["batch"], settings)
    if task.select and budget.seconds:
        budget.seconds *= 1 - selection.SHARE
    run = Run(task, settings, kind.limit(budget, items, task.batch_size), checkpointer)
    if recipe.compilable:  # Only now, so that the average's copy of the network is not compiled.
        compile_for_training(denoiser.network, settings, device)
    return run


def _plan(
    kind: Kind,
    backbone: Backbone,
    head: HeadBuilder,
    items: TrainingSet,
    settings: Training,
    allowance: Allowance,
    init: ModelParts | None,
) -> dict[str, Any]:
    """The network's arguments, and the batch size."""
    batch_size = settings.batch_size or kind.batch_size(items, allowance)
    if batch_size * items.codec.layout.size > MOST_IN_BATCH:
        raise InputError(
            f"`batch_size={batch_size}` is too large: a batch's limit is {MOST_IN_BATCH:,} values."
        )
    if init:
        design = init.config.network
    else:
        demand = Demand(
            layout=items.codec.layout,
            items=len(items.split.trained),
            values=items.values,
            multiplications=allowance.multiplications(batch_size),
            width=settings.width,
            cropped=bool(items.cropper.crop),
            filtered=not head.carries_noise,
        )
        design = {"kind": backbone.name} | backbone.design(demand)
    design = backbone.conditioned(design, items.inputs)
    if items.augmentation:
        told = backbone.augmented(design, items.augmentation.size)
        if told is None and settings.augment:
            raise InputError("`augment` needs a built-in U-Net or transformer, which can be told.")
        design = told or design
    if settings.periodic:
        if init and backbone.periodic(design) != design:
            raise InputError("`periodic` needs a network that is new, or was periodic before.")
        design = backbone.periodic(design)
    return {"design": design, "batch": batch_size}


def _config(
    kind: Kind, recipe: Recipe, items: TrainingSet, design: dict[str, Any], init: ModelParts | None
) -> Config:
    """A checkpoint from elsewhere keeps its standard normal prior, and its sampler."""
    fitted_prior = init.config.fitted_prior if init else True
    return Config(
        kind=kind.name,
        codec=items.codec,
        network=design,
        head=recipe.head,
        schedule=recipe.schedule,
        span=recipe.span(items.profile),
        sampler=init.config.sampler if init and not fitted_prior else recipe.sampler(items.profile),
        fitted_prior=fitted_prior,
        classes=items.classes,
        condition=items.condition,
        known_cells=items.known_cells,
        origin=items.split.origin,
    )


def _task(
    kind: Kind,
    recipe: Recipe,
    items: TrainingSet,
    config: Config,
    denoiser: Head,
    batch_size: int,
    settings: Training,
) -> Task:
    caution = items.caution(batch_size)

    def objective_of(head: Head) -> nn.Module:
        return recipe.objective(head, items.profile, batch_size).to(items.device)

    def report(model: ModelParts, kept: Metrics, last: Metrics) -> dict[str, Any]:
        overfitted = (
            not caution  # Such a run goes on past its best on purpose.
            and kept.get("validation_loss") is not None
            and last["validation_loss"] > OVERFITTED * kept["validation_loss"]
            and last["train_loss"] < kept["train_loss"]
        )
        return {
            "levels": recipe.levels,
            "weighting": recipe.weighting,
            "items": len(items.split.trained),
            "held_out": len(items.split.held_out),
            "skipped_files": items.items.skipped,
            "overfitted": overfitted,
            "loss_over_gaussian": against_gaussian(model, recipe, items, batch_size),
        } | ({"chance": caution.margin} if caution else {})

    def select(model: ModelParts, early: Tensors, seen: int) -> tuple[ModelParts, dict[str, Any]]:
        judging = items.judge if len(items.items) >= FEWEST_ITEMS else lambda: None
        sampling = Sampling(seed=settings.seed, precision=settings.precision)
        model, trials = selection.choose_guidance(model, early, judging, seen, sampling)
        return model, {"guidance_trials": trials}

    monitor: Monitor = Losses(objective_of, items, batch_size, denoiser.precision)
    if not recipe.judged_by_loss:
        most = 512 if config.codec.layout.spatial else teacher.MEASURED_VECTORS
        count = max(8, min(len(items.split.trained), most))
        monitor = SampleDistance(items.batches(count, settings.seed)(0).clean, settings.seed)
    objective = items.helped(objective_of(denoiser), denoiser.bare)
    weights = sum(weight.numel() for weight in denoiser.parameters())
    network = f"{config.network['kind']} of {weights:,} parameters"
    return Task(
        config=config,
        denoiser=denoiser,
        objective=objective,
        optimisers=recipe.optimisers(objective, settings.learning_rate, denoiser.precision),
        batches=items.stream(batch_size, settings.seed),
        batch_size=batch_size,
        monitor=monitor,
        report=report,
        caution=caution,
        polish=lambda model, seen: kind.polish(model, seen, settings),
        select=select if items.selects and config.sampler.has_score else None,
        final_codec=items.final_codec,
        attachments=items.attachments(),
        smallest_batch=recipe.smallest_batch,
        opening="\n".join([f"{items.summary()}; {network} on {items.device}.", *items.remarks()]),
        notices=items.notices,
    )
