"""From a point in a scan to a nodule's outline in 3D, its measurements, and whether it is one."""
