"""The channels and postures of the built-in models, in the generic head."""

import numpy as np

from sagittal import PALATE, POSTURE, Anatomy

CHANNELS = tuple(f"{sensor}_{axis}" for sensor in POSTURE for axis in "xy")
MEASURED_CHANNELS = CHANNELS[:-2]
"""USC-TIMIT has no sensor on the velum."""
REST = np.ravel(list(POSTURE.values())) + [{"ul_y": -0.5, "ll_y": 3, "li_y": 1}.get(name, 0) for name in CHANNELS]
"""In silence the lips are closer together than they are on average in speech."""
MEAN_VOWEL = np.ravel([(9, 3.5), (7, -22), (-3.5, -19), (-16.5, -7.5), (-31.5, -1), (-47, -0.8), (-68, 5)])
CLOSED_LIPS_MM = 15.0
"""How far apart in height the lip sensors are when the lips touch."""
LIP_AT_TEETH = (4.5, -12.7)
"""Where the lower lip's sensor is when the drawn lip touches the upper teeth."""
GENERIC_ANATOMY = Anatomy.bare(CHANNELS).model_copy(
    update={"rest": tuple(REST.tolist()), "palate": PALATE, "closed_lips": CLOSED_LIPS_MM}
)
