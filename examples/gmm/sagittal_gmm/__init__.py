"""GMM regression with maximum-likelihood trajectories, after Toda, Black and Tokuda (2008).

A mixture models sound, positions and velocities together. For each frame it gives a mean and a variance of the
positions and velocities, and the track is the curve that is likeliest under all of them at once.
"""

import warnings

import numpy as np

import sagittal
from sagittal import Array, Parts, option

SAGITTAL_API = 1
PAST, AHEAD = 6, 4


class GmmOptions(sagittal.MethodOptions):
    components: int = option(32, "Gaussians in the mixture.", grid=(8, 16, 32, 64), ge=1)
    dimensions: int = option(32, "Principal components kept of the window of features.", grid=(24, 32, 48), ge=1)
    trajectory: bool = option(True, "Find the likeliest trajectory, rather than each frame's mean.", rebuild=False)


class Gmm(sagittal.UtteranceMethod):
    """GMM regression with maximum-likelihood trajectory smoothing."""

    name = "gmm"
    Options = GmmOptions
    options: GmmOptions
    lookahead = sagittal.Lookahead(AHEAD, 12, sagittal.ALL + 200)
    history = 30

    @classmethod
    def build(cls, training: sagittal.Training, options: GmmOptions) -> Parts:
        from sklearn.decomposition import PCA
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        inputs, positions = training.stacked(_stack_context)
        centre, scale = inputs.mean(axis=0), inputs.std(axis=0) + 1e-6
        projection = PCA(options.dimensions, svd_solver="covariance_eigh").fit((inputs - centre) / scale).components_.T
        projection = projection / scale[:, None]
        velocities = np.diff(positions, axis=0, prepend=positions[:1])
        continuous = (np.abs(velocities) < 8 * velocities.std(axis=0) + 1e-9).all(axis=1)  # not across a cut or a gap
        joint = np.hstack([(inputs - centre) @ projection, positions, velocities])[continuous].astype(float)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # 25 iterations are enough
            mixture = GaussianMixture(options.components, reg_covar=1e-3, max_iter=25, random_state=0).fit(joint)
        acoustic, articulatory = slice(options.dimensions), slice(options.dimensions, None)
        covariance = mixture.covariances_[:, acoustic, acoustic]
        cross = mixture.covariances_[:, acoustic, articulatory]
        slopes = np.linalg.solve(covariance, cross)
        return {
            "centre": centre,
            "projection": projection,
            "means": mixture.means_,
            "whiteners": np.linalg.inv(np.linalg.cholesky(covariance)).swapaxes(1, 2),
            "log_priors": np.log(mixture.weights_) - np.linalg.slogdet(covariance)[1] / 2,
            "slopes": slopes,
            "variances": np.einsum(
                "kii->ki", mixture.covariances_[:, articulatory, articulatory] - cross.swapaxes(1, 2) @ slopes
            ),
        }

    def estimate(self, features: Array) -> Array:
        parts = self.parts
        rank = self.options.dimensions
        offsets = (_stack_context(features) - parts["centre"]) @ parts["projection"] - parts["means"][:, None, :rank]
        scores = parts["log_priors"][:, None] - np.square(offsets @ parts["whiteners"]).sum(axis=2) / 2
        posteriors = np.exp(scores - scores.max(axis=0))
        posteriors /= posteriors.sum(axis=0)
        means = parts["means"][:, None, rank:] + offsets @ parts["slopes"]
        precisions = posteriors[..., None] / parts["variances"][:, None]
        if not self.options.trajectory or len(features) < 2:
            return np.einsum("kt,ktc->tc", posteriors, means)[:, : len(self.channels)]
        return _solve_trajectory(
            *np.split(precisions.sum(axis=0), 2, axis=1), *np.split((precisions * means).sum(axis=0), 2, axis=1)
        )


def _stack_context(features: Array) -> Array:
    return sagittal.windows(features, PAST, AHEAD).reshape(len(features), -1)


def _solve_trajectory(
    position_precision: Array, velocity_precision: Array, position_rhs: Array, velocity_rhs: Array
) -> Array:
    """Solve (P + D' V D) y = p + D' v for each channel, where D takes differences, so the system is tridiagonal."""
    from scipy.linalg import solveh_banded

    velocity_precision[0] = velocity_rhs[0] = 0
    diagonal = position_precision + velocity_precision + np.roll(velocity_precision, -1, axis=0)
    right = position_rhs + velocity_rhs - np.roll(velocity_rhs, -1, axis=0)
    return np.column_stack([solveh_banded([-v, d], r) for v, d, r in zip(velocity_precision.T, diagonal.T, right.T)])


@sagittal.hookimpl
def sagittal_methods() -> list[type[sagittal.Method]]:
    return [Gmm]
