"""The ranges of Hounsfield units that the networks are shown."""

CT_WINDOWS = [(-1000.0, 200.0), (-200.0, 300.0), (150.0, 1000.0)]  # lung, soft tissue, calcium
