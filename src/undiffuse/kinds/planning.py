"""The choices that all kinds make in the same way: the recipe, the head and the network."""

from dataclasses import replace

from torch import nn

from undiffuse.backbones import BACKBONES, Backbone, Demand
from undiffuse.backbones.base import Arguments
from undiffuse.backbones.custom import Custom, find_backbone
from undiffuse.backbones.sizing import Allowance
from undiffuse.errors import InputError, choose
from undiffuse.kinds.base import Kind
from undiffuse.kinds.plan import Plan
from undiffuse.kinds.training_set import TrainingSet
from undiffuse.parts import Config
from undiffuse.recipes import RECIPES, Recipe
from undiffuse.recipes.starting import items_to_fit
from undiffuse.settings import Training

MOST_IN_BATCH = 2**30  # Values.


def choose_recipe(settings: Training, recipe: Recipe | None = None) -> Recipe:
    """Return `recipe`, or else that of the setting `objective`, with the user's own parts.

    A kind calls this before it reads the data, so that a mistake in the settings costs no time.
    """
    recipe = (recipe or RECIPES.find(settings.objective or "edm")).configured(settings)
    if settings.compile and not recipe.compilable:
        raise InputError("This loss needs higher derivatives, which `compile` does not have.")
    return recipe


def make_plan(
    kind: Kind,
    data: TrainingSet,
    settings: Training,
    allowance: Allowance,
    earlier: Config | None,
    *,
    recipe: Recipe | None = None,
    backbone: Backbone | None = None,
    batch_size: int | None = None,
) -> Plan:
    """Choose a head and size a network for `data`, and return the plan that trains them.

    Args:
        kind: The kind that is planning.
        data: Its training set.
        settings: The user's settings.
        allowance: The work that the run can afford.
        earlier: The model that is resumed or fine-tuned. Its network, head and schedule are kept.
        recipe: A result of `choose_recipe`, by default that for the settings alone.
        backbone: The network to use unless the user names one. By default it is a U-Net for grids,
            and an MLP for vectors.
        batch_size: The batch size to use unless the user gives one.
    """
    layout, recipe = data.codec.layout, recipe or choose_recipe(settings)
    batch_size = settings.batch_size or batch_size or allowance.batch_size(layout)
    if batch_size * layout.size > MOST_IN_BATCH:
        raise InputError(
            f"`batch_size={batch_size}` is too large: a batch's limit is {MOST_IN_BATCH:,} values."
        )
    backbone = _choose_backbone(settings, earlier, backbone, bool(layout.spatial))
    if earlier:
        recipe = replace(recipe, head=earlier.head, schedule=earlier.schedule)
        network = earlier.network
    else:
        usual = recipe.default_head(data.profile, backbone.widens, backbone.narrow(layout))
        recipe = replace(recipe, head=settings.head or usual)
        demand = Demand(
            layout=layout,
            items=len(data.split.trained),
            values=data.values,
            multiplications=allowance.multiplications(batch_size),
            width=settings.width,
            cropped=bool(data.cropper.crop),
            filtered=not choose(kind.heads, recipe.head, "head").carries_noise,
        )
        network = {"kind": backbone.name} | backbone.design(demand)
    network = _with_inputs(backbone, network, data, settings, is_new=not earlier)

    # A checkpoint from elsewhere keeps its standard normal prior, and its sampler.
    foreign = earlier if earlier and not earlier.fitted_prior else None
    if not (foreign or data.inputs.condition or data.inputs.text or data.known_cells):
        wanted = items_to_fit(allowance.seconds, layout.size)
        examples = data.batches(len(data.cropper.up_to(data.split.trained, wanted)), settings.seed)
        recipe = recipe.fitted(lambda: examples(0), len(data.classes), data.profile)
    config = Config(
        kind=kind.name,
        codec=data.codec,
        network=network,
        head=recipe.head,
        schedule=recipe.schedule,
        span=recipe.span(data.profile),
        sampler=foreign.sampler if foreign else recipe.sampler(data.profile),
        fitted_prior=not foreign,
        classes=data.classes,
        condition=data.condition,
        known_cells=data.known_cells,
        origin=data.split.origin,
    )
    return Plan(data, config, recipe, batch_size)


def _choose_backbone(
    settings: Training, earlier: Config | None, default: Backbone | None, spatial: bool
) -> Backbone:
    custom = settings.network if isinstance(settings.network, nn.Module) else None
    if earlier:
        return find_backbone(earlier.network, custom)
    if custom is not None:
        return Custom(custom)
    if settings.network != "auto":
        return BACKBONES.find(str(settings.network))
    return default or BACKBONES["unet" if spatial else "mlp"]


def _with_inputs(
    backbone: Backbone, network: Arguments, data: TrainingSet, settings: Training, is_new: bool
) -> Arguments:
    """Extend a network's arguments for all that it is given, and for periodic edges."""
    network = backbone.conditioned(network, data.inputs)
    if data.inputs.text:
        network = backbone.captioned(network, data.inputs.text)
    if data.augmentation:
        augmented = backbone.augmented(network, data.augmentation.size)
        if augmented is None and settings.augment:
            raise InputError("`augment` needs a built-in U-Net or transformer, which can be told.")
        network = augmented or network
    if settings.periodic:
        if not is_new and backbone.periodic(network) != network:
            raise InputError("`periodic` needs a network that is new, or was periodic before.")
        network = backbone.periodic(network)
    return network
