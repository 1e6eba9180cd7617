"""Distances between two sets of feature vectors, (N, D) and (M, D).

Two of them use the squared maximum mean discrepancy in a kernel k (Gretton et al. 2008,
arXiv:0805.2368). Its unbiased estimate leaves out the pairs of a point with itself:

    MMD^2 = mean k(x, x') + mean k(y, y') - 2 mean k(x, y)
"""

import torch
from torch import Tensor


def whitened(reference: Tensor, *others: Tensor) -> list[Tensor]:
    """Project all sets, the reference first, on the reference's whitened principal components.

    Whitening lifts the directions of low variance, in which sharpness shows. Each set becomes
    (its length, K), with K at most 64.
    """
    mean = reference.mean(0)
    std = reference.std(0)
    # Here and below, 0.1 keeps nearly constant directions from being blown up.
    scale = std + 0.1 * std.mean() + 1e-12
    standardised = [(points - mean) / scale for points in (reference, *others)]
    _, component_stds, components = torch.linalg.svd(
        standardised[0] / len(reference) ** 0.5, full_matrices=False
    )
    kept = min(64, max(1, len(reference) // 4))  # Four points to estimate each component.
    return [points @ components[:kept].T / (component_stds[:kept] + 0.1) for points in standardised]


def whitened_mmd(reference: Tensor, samples: Tensor) -> float:
    """Return the MMD between the whitened sets, in a sum of Laplace kernels. 0 means alike.

        k(x, y) = sum over c in (1, 4, 16) of exp(-c |x - y| / bandwidth)

    The bandwidth is the median distance among the first 512 reference points.
    """
    first, second = whitened(reference, samples)
    bandwidth = torch.pdist(first[:512]).median() + 1e-6

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        kernel = torch.cdist(x, y).div_(-bandwidth).exp_()
        if x is y:
            kernel.fill_diagonal_(0)
        total = kernel.sum()
        for _ in range(2):  # Each raises c fourfold. The limit avoids slow denormal numbers.
            total += kernel.clamp_(min=1e-9).square_().square_().sum()
        return total / (len(x) * (len(y) - (x is y)))

    within = mean_kernel(first, first) + mean_kernel(second, second)
    between = mean_kernel(first, second)
    squared = within - 2 * between  # Being unbiased, this can fall below 0.
    return float(squared.clamp(min=0).sqrt())


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Return the squared Fréchet distance between Gaussians with means m and covariances S.

        |m1 - m2|^2 + trace(S1) + trace(S2) - 2 trace(sqrt(S1 S2))

    With S1 = a^T a and S2 = b^T b, the last trace is the sum of the singular values of a b^T.
    On Inception features this is FID (Heusel et al. 2017, arXiv:1706.08500).
    """
    a = (first.double() - first.mean(0)) / (len(first) - 1) ** 0.5
    b = (second.double() - second.mean(0)) / (len(second) - 1) ** 0.5
    trace_of_root = torch.linalg.svdvals(a @ b.T).sum()
    mean_term = (first.mean(0) - second.mean(0)).square().sum()
    covariance_term = a.square().sum() + b.square().sum() - 2 * trace_of_root
    return float(mean_term + covariance_term)


def kernel_distance(first: Tensor, second: Tensor) -> float:
    """Return the unbiased MMD^2 in the kernel k(x, y) = (x . y / D + 1)^3.

    On Inception features this is KID (Bińkowski et al. 2018, arXiv:1801.01401).
    """

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        gram = (x.double() @ y.double().T / x.shape[1] + 1) ** 3
        if x is y:  # Leave out the diagonal.
            return (gram.sum() - gram.trace()) / (len(x) * (len(x) - 1))
        return gram.mean()

    within = mean_kernel(first, first) + mean_kernel(second, second)
    return float(within - 2 * mean_kernel(first, second))


def precision_and_recall(reference: Tensor, samples: Tensor) -> tuple[float, float]:
    """Return the share of samples in the reference's support, and the reverse share.

    A set's support is the union of the balls that reach from each of its points to the third
    nearest neighbour (Kynkäänniemi et al. 2019, arXiv:1904.06991).
    """

    def covered(points: Tensor, centres: Tensor) -> float:
        # The fourth smallest distance, since the smallest is a centre's to itself.
        radii = torch.cdist(centres, centres).kthvalue(4).values + 1e-6
        inside = (torch.cdist(points, centres) <= radii).any(1)
        return float(inside.double().mean())

    precision = covered(samples.double(), reference.double())
    recall = covered(reference.double(), samples.double())
    return precision, recall


def coverage(reference: Tensor, samples: Tensor) -> float:
    """Return the share of reference points that have a sample within their fifth neighbour's reach.

    Unlike recall, it is not raised by stray samples, whose own balls are large. For sets of one
    size and one distribution it is about 0.97 (Naeem et al. 2020, arXiv:2002.09797, section 3).
    """
    points = reference.double()
    radii = torch.cdist(points, points).kthvalue(min(6, len(points))).values + 1e-6
    return float((torch.cdist(points, samples.double()).amin(1) <= radii).double().mean())


def detection_auc(reference: Tensor, samples: Tensor) -> float:
    """Return the cross-validated AUC of boosted trees that tell the sets apart. 0.5 is chance.

    This is a classifier two-sample test (Lopez-Paz and Oquab 2017, arXiv:1610.06545).
    """
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import cross_val_score

    points = torch.cat([reference, samples])[:, :512].numpy()  # More features take too long.
    is_sample = torch.arange(len(points)).numpy() >= len(reference)
    leaf_size = max(2, min(20, len(samples) // 10))  # Small sets need small leaves to split at all.
    trees = HistGradientBoostingClassifier(
        max_iter=60, max_leaf_nodes=12, max_bins=63, min_samples_leaf=leaf_size, random_state=0
    )
    return float(cross_val_score(trees, points, is_sample, cv=4, scoring="roc_auc").mean())
