"""Muon: momentum, with each matrix's update made orthogonal."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from undiffuse.training.adam import Adam

# Each step's a, b and c. The first are those of Jordan et al. 2024, which raise small singular
# values fast. The last are hand-set to gather the values near 1.
NEWTON_SCHULZ = ((3.4445, -4.775, 2.0315), (3.4445, -4.775, 2.0315), (2.3, -2.2, 0.8))


def orthogonalise(matrices: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
    """Bring the singular values of matrices near 1, by three Newton-Schulz steps.

        X <- a X + (b G + c G^2) X,    G = X X^T,    from X_i = M_i / sqrt(sum_j |M M^T|_ij)

    That scaling of the rows leaves no singular value above 1 (Prach and Lampert 2022,
    arXiv:2208.03160), and the others far nearer to it than the Frobenius norm does. So three steps
    trained as well as the usual five.

    Args:
        matrices: The matrices M: (N, rows, columns).
        precision: The type to compute in.

    Returns:
        Nearly U V^T for each first X = U S V^T, in the same shape and type.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, precision).mT
    # In float16 the products of weak rows would round to zero, so the rows are scaled first.
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x if precision == torch.float16 else x.to(precision)
    gram = x @ x.mT
    scale = (gram.abs().sum(2, keepdim=True) + 1e-6).rsqrt()
    x, gram = (x * scale).to(precision), (gram * scale * scale.mT).to(precision)
    for step, (a, b, c) in enumerate(NEWTON_SCHULZ):
        gram = x @ x.mT if step else gram
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, polynomial, x, beta=a)
    return x.to(matrices.dtype)


class Muon(torch.optim.Optimizer):
    """An optimiser for hidden weights: Nesterov momentum, with each update made orthogonal.

        mean    <- momentum mean + (1 - momentum) gradient
        update  =  orthogonalise(momentum mean + (1 - momentum) gradient)
        weights <- (1 - lr weight_decay) weights - lr sqrt(max(1, rows / columns)) update

    Jordan et al. 2024, "Muon: An optimizer for hidden layers in neural networks",
    kellerjordan.github.io/posts/muon. The defaults are those of their code. Unlike PyTorch's Muon,
    this one takes convolution kernels, as matrices with a row for each output, and works on all
    weights of one shape at once.

    Args:
        matrices: Weights of two or more axes. Those of one shape must all get a gradient in a step,
            or none.
        lr: The learning rate.
        momentum: The decay of the gradients' mean.
        precision: The type that the orthogonalisation computes in.
        weight_decay: The decay of the weights, for a learning rate of 1.

    Attributes:
        found_inf: While it is 1, a step changes nothing, as in PyTorch's fused optimisers.
    """

    found_inf: Tensor | float = 0.0

    def __init__(
        self,
        matrices: Iterable[nn.Parameter],
        lr: float = 0.02,
        momentum: float = 0.95,
        precision: torch.dtype = torch.float32,
        weight_decay: float = 0.0,
    ) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(
            groups, {"lr": lr, "momentum": momentum, "fused": True, "capturable": True}
        )
        self.precision, self.weight_decay = precision, weight_decay

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update the weights from their gradients. `closure` is ignored."""
        finite = 1 - self.found_inf
        for group in self.param_groups:
            weights, momentum = group["params"], group["momentum"]
            if weights[0].grad is None:
                continue
            gradients = torch.stack([w.grad.movedim(1, -1).flatten(1) for w in weights])
            gradients.nan_to_num_(0, 0, 0)  # A skipped step multiplies them by 0.
            state = self.state[weights[0]]
            if not state:
                state["mean"] = torch.zeros_like(gradients)
            mean = state["mean"].lerp_(gradients, (1 - momentum) * finite)
            nesterov = gradients.lerp_(mean, momentum).mul_(finite)
            _, rows, columns = nesterov.shape
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            updates = orthogonalise(nesterov, self.precision)
            if isinstance(rate, Tensor):  # As `alpha`, it would be read on the host.
                updates, rate = updates * rate, 1
            if self.weight_decay:
                torch._foreach_mul_(weights, 1 - group["lr"] * self.weight_decay * finite)
            views = [weight.movedim(1, -1) for weight in weights]  # Kernels have channels last.
            torch._foreach_sub_(views, [*updates.reshape(-1, *views[0].shape)], alpha=rate)


def optimisers(
    module: nn.Module,
    rate: float | None,
    precision: torch.dtype,
    momentum: float = 0.95,
    weight_decay: float = 0.0,
) -> list[torch.optim.Optimizer]:
    """Make `Muon` for the weights that a `hidden_matrices` method names, and Adam for the rest.

    Adam's rates and its second decay, 0.99, are hand-set for short runs.

    Args:
        module: The module to train.
        rate: Adam's learning rate. By default 0.003, or a cautious 0.001 if no weights are named.
            Muon's is 20 / 3 times that, which makes its default 0.02.
        precision: The type that Muon orthogonalises in.
        momentum: Muon's momentum, and Adam's up to 0.9.
        weight_decay: Muon's weight decay.

    Returns:
        Adam, and then Muon if any weights are named.
    """
    lists = (getattr(part, "hidden_matrices", lambda: ())() for part in module.modules())
    hidden = {id(weight): weight for weights in lists for weight in weights}
    rest = [p for p in module.parameters() if p.requires_grad and id(p) not in hidden]
    rate = rate or (3e-3 if hidden else 1e-3)
    adam = Adam(rest, rate, (min(0.9, momentum), 0.99))
    if not hidden:
        return [adam]
    return [adam, Muon(hidden.values(), rate * 20 / 3, momentum, precision, weight_decay)]
