import numpy as np

import sagittal

SAGITTAL_API = 1


class RidgeOptions(sagittal.MethodOptions):
    penalty: float = sagittal.option(100.0, "The strength of the L2 regularisation.", grid=(10, 100, 1000), gt=0)


class Ridge(sagittal.WindowMethod):
    """Linear regression on a window of features."""

    name = "ridge"
    Options = RidgeOptions
    past, ahead = 8, 2

    @classmethod
    def fit(cls, inputs: sagittal.Array, positions: sagittal.Array, options: RidgeOptions) -> sagittal.Parts:
        centred = (inputs - inputs.mean(axis=0)).astype(float)
        weights = np.linalg.solve(
            centred.T @ centred + options.penalty * np.eye(centred.shape[1]), centred.T @ positions
        )
        return {"weights": weights, "bias": positions.mean(axis=0) - inputs.mean(axis=0) @ weights}

    def estimate(self, inputs: sagittal.Array) -> sagittal.Array:
        return inputs @ self.parts["weights"] + self.parts["bias"]


@sagittal.hookimpl
def sagittal_methods() -> list[type[sagittal.Method]]:
    return [Ridge]
